switchml_library(switchml_control
  SOURCES controller_client.cc controller_client.h
  PUBLIC switchml_backend_interfaces switchml_protocol
  PRIVATE switchml_proto)
