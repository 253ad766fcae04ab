add_subdirectory(original)
