# The tkc program: one file that runs wherever it is copied.
find_package(CLI11 REQUIRED)
target_link_libraries(tkc_driver PRIVATE CLI11::CLI11)

add_executable(tkc driver/Main.cpp)
target_link_libraries(tkc PRIVATE tkc_driver)
# LLVM Support names zlib, zstd and z3, but tkc uses nothing that needs them.
target_link_options(tkc PRIVATE -static-libstdc++ -static-libgcc LINKER:--as-needed
                    LINKER:--gc-sections)
