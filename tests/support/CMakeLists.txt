switchml_library(switchml_test_support SOURCES process.cc process.h)
target_compile_definitions(switchml_test_support PRIVATE
                           SWITCHML_PROGRAM_DIR="${CMAKE_RUNTIME_OUTPUT_DIRECTORY}")
