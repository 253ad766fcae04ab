set(generated "${PROJECT_BINARY_DIR}/generated")
set(stem "${generated}/proto/controller")
file(MAKE_DIRECTORY "${generated}")

add_custom_command(
  OUTPUT "${stem}.pb.cc" "${stem}.pb.h" "${stem}.grpc.pb.cc" "${stem}.grpc.pb.h"
  COMMAND protobuf::protoc "--proto_path=${PROJECT_SOURCE_DIR}"
          "--cpp_out=${generated}" "--grpc_out=${generated}"
          "--plugin=protoc-gen-grpc=${GRPC_CPP_PLUGIN}"
          "${CMAKE_CURRENT_SOURCE_DIR}/controller.proto"
  DEPENDS controller.proto
  VERBATIM)

switchml_library(switchml_proto
  SOURCES "${stem}.pb.cc" "${stem}.grpc.pb.cc"
  PUBLIC protobuf::libprotobuf PkgConfig::GRPC)
target_include_directories(switchml_proto SYSTEM PUBLIC "${generated}")
