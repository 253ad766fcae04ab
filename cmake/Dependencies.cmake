# Finds every third-party library. scripts/packages.sh names their packages.

find_package(Threads REQUIRED)
find_package(PkgConfig REQUIRED)
find_package(absl REQUIRED)
find_package(hwy REQUIRED)
find_package(spdlog REQUIRED)
find_package(CLI11 REQUIRED)
find_package(nlohmann_json REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(Protobuf REQUIRED)

# Its CMake package also wants those of civetweb, zlib and curl.
pkg_check_modules(PROMETHEUS REQUIRED IMPORTED_TARGET prometheus-cpp-pull)

# pkgconf walks every path through Abseil's many packages, which takes 20 s.
# This depth reaches them all.
set(ENV{PKG_CONFIG_MAXIMUM_TRAVERSE_DEPTH} 7)

# gRPC's own CMake package insists on the plug-ins of every language.
pkg_check_modules(GRPC REQUIRED IMPORTED_TARGET grpc++)
find_program(GRPC_CPP_PLUGIN grpc_cpp_plugin REQUIRED)
