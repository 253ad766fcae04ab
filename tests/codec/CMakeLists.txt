switchml_test(codec_test
  SOURCES every_target.cc every_target.h fixed32_test.cc float_mode_test.cc
          memory_test.cc reference.cc reference.h sum_test.cc
  LINK switchml_codec hwy::hwy)
