switchml_library(switchml_sessions
  SOURCES
    dataplane.h
    diagnosis.cc diagnosis.h
    messages.h
    planner.cc planner.h
    roster.cc roster.h
    session.cc session.h
    sessions.cc sessions.h
    slot_pool.cc slot_pool.h
    software_dataplane.cc software_dataplane.h
  PUBLIC switchml_aggregator switchml_proto)
target_compile_definitions(switchml_sessions PRIVATE SWITCHML_VERSION="${PROJECT_VERSION}")

switchml_program(switchml-controller INSTALL
  SOURCES
    attendance.cc attendance.h
    doorway.cc doorway.h
    main.cc
    metrics.cc metrics.h
    server.cc server.h
    service.cc service.h
  LINK switchml_backends switchml_sessions CLI11::CLI11 PkgConfig::PROMETHEUS)

add_subdirectory(ctl)
