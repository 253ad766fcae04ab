switchml_library(switchml_codec
  SOURCES arithmetic.h float_mode.cc float_mode.h kernels.cc kernels.h simd_targets.h
  PRIVATE hwy::hwy)

# Highway includes kernels.cc again for each SIMD target.
target_include_directories(switchml_codec PRIVATE "${CMAKE_CURRENT_SOURCE_DIR}")

# A fused multiply-add rounds differently, and only some targets have one.
target_compile_options(switchml_codec PRIVATE -ffp-contract=off)
