switchml_library(switchml_sessions
  SOURCES
    dataplane.h
    planner.cc planner.h
    session.cc session.h
    sessions.cc sessions.h
    slot_pool.cc slot_pool.h
    software_dataplane.cc software_dataplane.h
  PUBLIC switchml_aggregator switchml_proto)

switchml_program(switchml-controller INSTALL
  SOURCES main.cc server.cc server.h
  LINK switchml_backends switchml_sessions CLI11::CLI11)
