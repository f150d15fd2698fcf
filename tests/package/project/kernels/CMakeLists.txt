# One kernel twice, for a target of another folder.
tkc_add_kernels(kernels SOURCES offset.tk ARCHS sm_80 sm_90 DEFINES STEP=1 NAMESPACE one
                INCLUDE_DIRECTORIES ../lib RUNTIME sim)
tkc_add_kernels(kernels SOURCES offset.tk ARCHS sm_90a DEFINES STEP=2 NAMESPACE by::two
                INCLUDE_DIRECTORIES ../lib RUNTIME sim)
