switchml_library(switchml_engine
  SOURCES
    callback_thread.cc callback_thread.h
    completion.cc completion.h
    driver.cc driver.h
    engine.cc engine.h
    job.h
    probe.cc probe.h
  PUBLIC switchml_collectives
  PRIVATE switchml_codec)
