# Builds the manylinux wheel into dist/, and checks it. ./dev sources this, after setup.sh.
#
# conda-forge has a C library as old as the wheel promises, and an LLVM that was built against an older
# one. So this needs no container, and uses none of the machine's own compilers or libraries.

readonly GLIBC=2.28
readonly WHEEL_DIR=$PWD/build-wheel
readonly WHEEL_TOOLS=$WHEEL_DIR/toolchain

# pip would put the build's requirements in a new folder each time, and all would be compiled again.
install_wheel_tools() {
  [[ -e $WHEEL_TOOLS/.complete ]] ||
    install_with_conda "$WHEEL_TOOLS" "sysroot_linux-64=$GLIBC" zstd-static patchelf pip ||
    fail "the wheel's compiler comes from conda-forge" "put micromamba, mamba or conda on PATH"
  python -c 'import tomllib
print(*tomllib.load(open("pyproject.toml", "rb"))["build-system"]["requires"], sep="\n")' >"$WHEEL_DIR/requires.txt"
  python -m pip install --quiet 'pip>=25.1' # The first with --group.
  python -m pip install --quiet --no-compile --requirement "$WHEEL_DIR/requires.txt" --group wheel
}

# The programs hold code from these packages, whose licences must travel with it.
collect_licenses() {
  local package folder
  rm -rf "$WHEEL_DIR/licenses"
  mkdir "$WHEEL_DIR/licenses"
  for package in llvmdev clangdev fmt cli11 zlib zstd; do
    folder=$(python -c 'import json, sys
print(json.load(open(sys.argv[1]))["link"]["source"])' "$WHEEL_TOOLS/conda-meta/$package"-[0-9]*.json)
    cp -r "$folder/info/licenses" "$WHEEL_DIR/licenses/$package" ||
      fail "conda's cache no longer has the licence of $package" "delete $WHEEL_TOOLS, and run this again"
  done
  for package in apache_tvm_ffi jaxlib; do
    cp -r "$WHEEL_TOOLS"/lib/python3.??/site-packages/"$package"-*.dist-info/licenses "$WHEEL_DIR/licenses/$package"
  done
}

make_wheel() {
  [[ $(uname -m) == x86_64 ]] || fail "./dev wheel needs an x86-64 machine" "elsewhere, run \`pip wheel .\`"
  export PATH=$WHEEL_TOOLS/bin:$PATH PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_ROOT_USER_ACTION=ignore
  unset PYTHONPATH
  install_wheel_tools
  collect_licenses

  # Clang's default configuration would make the programs look for libraries in the toolchain.
  local flags="--no-default-config --sysroot=$WHEEL_TOOLS/x86_64-conda-linux-gnu/sysroot"
  local settings=(
    "build-dir=$WHEEL_DIR/build"
    'wheel.force-include.build-wheel/licenses=${SKBUILD_METADATA_DIR}/licenses'
    cmake.define.TKC_UNITY=ON
    "cmake.define.LLVM_DIR=$WHEEL_TOOLS/lib/cmake/llvm"
    # LLVM names these as shared libraries, which tkc-cuh would then need.
    "cmake.define.CMAKE_EXE_LINKER_FLAGS=-fuse-ld=lld $WHEEL_TOOLS/lib/libz.a $WHEEL_TOOLS/lib/libzstd.a"
  )
  rm -rf "$WHEEL_DIR"/{plain,repaired}
  CC=clang CXX=clang++ CFLAGS=$flags CXXFLAGS=$flags LDFLAGS=-fuse-ld=lld CMAKE_PREFIX_PATH=$WHEEL_TOOLS \
    CMAKE_BUILD_PARALLEL_LEVEL=${TKC_JOBS:-$(nproc)} show python -m pip wheel --verbose --no-deps \
    --no-build-isolation --wheel-dir "$WHEEL_DIR/plain" "${settings[@]/#/--config-settings=}" .

  # It refuses a wheel that needs any symbol which that platform lacks.
  show auditwheel repair --plat "manylinux_${GLIBC/./_}_x86_64" --only-plat --wheel-dir "$WHEEL_DIR/repaired" \
    "$WHEEL_DIR"/plain/*.whl
  local wheel=("$WHEEL_DIR"/repaired/*.whl)
  show python -m pytest --quiet "--wheel=$wheel" tests/python/test_python_wheel.py
  mkdir -p dist
  mv "$wheel" dist/
  say "made and checked dist/${wheel##*/}"
}
