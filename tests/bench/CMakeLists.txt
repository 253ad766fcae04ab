add_library(corrupt_result MODULE corrupt_result.cc)
target_link_libraries(corrupt_result PRIVATE switchml::switchml)
set_target_properties(corrupt_result PROPERTIES
                      LIBRARY_OUTPUT_DIRECTORY "${CMAKE_CURRENT_BINARY_DIR}")

switchml_test(bench_test
  SOURCES bench_test.cc pattern_test.cc
  LINK switchml_bench_pattern switchml_test_support
       absl::strings nlohmann_json::nlohmann_json)
target_compile_definitions(bench_test PRIVATE
                           SWITCHML_PRELOAD_DIR="$<TARGET_FILE_DIR:corrupt_result>")
add_dependencies(bench_test
                 switchml-bench switchml-run switchml-controller corrupt_result)
