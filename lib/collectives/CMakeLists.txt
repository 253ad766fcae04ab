switchml_library(switchml_collectives
  SOURCES call.cc call.h operations.cc operations.h
  PUBLIC switchml_backend_interfaces switchml_protocol switchml_public_headers
  PRIVATE switchml_codec)
