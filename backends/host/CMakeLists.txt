switchml_library(switchml_host
  SOURCES host_tensor.cc host_tensor.h
  PUBLIC switchml_backend_interfaces)
