switchml_test(udp_test SOURCES udp_test.cc LINK switchml_udp)
