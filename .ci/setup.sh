# Finds or installs everything that ./dev needs. It is sourced from the top of the checkout.
#
#   LLVM 22, C++ tools   apt's packages. Without root, conda-forge's, in .toolchain/
#   Python packages      pyproject.toml's groups, in .venv/
#   CUDA toolkit         the machine's. Without one, NVIDIA's wheels, in .venv/
#   CUDA for Rubin       if that toolkit is older, NVIDIA's wheels, in .venv/recent-cuda/
#   DLPack's header      from its makers' package on PyPI, in .venv/dlpack/
#   XLA's headers        from jaxlib, in .venv/xla/

readonly LLVM=22 OLDEST_CUDA=12.8 RECENT_CUDA=13.4
readonly CONDA_DIR=$PWD/.toolchain
export TKC_BUILD_DIR=${TKC_BUILD_DIR:-build}

say() { echo "dev: $*" >&2; }
have() { command -v "$1" >/dev/null; }

fail() {
  say "error: $1"
  [[ $# == 1 ]] || say "help: $2"
  exit 1
}

show() {
  echo "+ $*" >&2
  "$@"
}

# ---- LLVM and the C++ tools ----

can_be_root() {
  [[ $EUID == 0 ]] || { have sudo && { sudo -n true 2>/dev/null || { [[ -t 0 ]] && sudo -v; }; }; }
}

as_root() {
  if [[ $EUID == 0 ]]; then "$@"; else sudo "$@"; fi
}

apt_get() {
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get -qq -y --no-install-recommends -o DPkg::Lock::Timeout=300 "$@" >/dev/null
}

# Prints those of its arguments that are not installed.
absent_packages() {
  local package
  for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || echo "$package"
  done
}

apt_has() { [[ $(LC_ALL=C apt-cache policy "$1") =~ Candidate:\ [0-9] ]]; }

add_llvm_repository() {
  local codename key=/etc/apt/keyrings/apt.llvm.org.asc list=/etc/apt/sources.list.d/llvm-$LLVM.list
  codename=$(. /etc/os-release && echo "${UBUNTU_CODENAME:-${VERSION_CODENAME:-}}")
  local url=https://apt.llvm.org/$codename suite=llvm-toolchain-$codename-$LLVM
  say "this distribution has no LLVM $LLVM; adding the LLVM project's repository as $list"
  apt_get install ca-certificates curl &&
    curl -fsSL -o /dev/null "$url/dists/$suite/Release" &&
    as_root mkdir -p "$(dirname "$key")" &&
    curl -fsSL https://apt.llvm.org/llvm-snapshot.gpg.key | as_root tee "$key" >/dev/null &&
    echo "deb [signed-by=$key] $url/ $suite main" | as_root tee "$list" >/dev/null &&
    { apt_get update || true; }
}

install_with_apt() {
  have apt-get && can_be_root || return 1
  say "installing with apt: $*"
  # One unreachable source fails the update, though the others may have all that is needed.
  apt_get update || true
  apt_has "llvm-$LLVM-dev" || add_llvm_repository || return 1
  apt_get install "$@"
}

# The arguments are the folder, and any further packages.
install_with_conda() {
  local client folder=$1 packages=(
    "clangdev=$LLVM" "llvmdev=$LLVM" "llvm-tools=$LLVM" "lld=$LLVM" gxx=14 cmake ninja
    fmt=10 cli11 gtest gmock zlib zstd libxml2-devel python=3.12 "${@:2}"
  )
  for client in micromamba mamba conda; do
    have "$client" || continue
    say "installing from conda-forge into $folder: ${packages[*]}"
    rm -rf "$folder" # Left by an install that did not finish.
    "$client" create -q -y -p "$folder" --override-channels -c conda-forge "${packages[@]}" >&2 &&
      touch "$folder/.complete"
    return
  done
  return 1
}

# Sets `llvm_dir`. The arguments are set_up's.
set_up_toolchain() {
  local missing wanted=(
    "clang-$LLVM" "lld-$LLVM" "llvm-$LLVM-dev" "llvm-$LLVM-tools" "libclang-$LLVM-dev"
    g++ cmake ninja-build python3-dev python3-venv
    libfmt-dev libcli11-dev libgtest-dev libgmock-dev libzstd-dev zlib1g-dev
  )
  [[ " $* " != *" lint "* ]] || wanted+=("clang-format-$LLVM" "clang-tidy-$LLVM")
  mapfile -t missing < <(absent_packages "${wanted[@]}")

  if [[ ! -e $CONDA_DIR/.complete ]]; then
    if [[ ${TKC_TOOLCHAIN:-} == conda ]]; then
      install_with_conda "$CONDA_DIR" ||
        fail "TKC_TOOLCHAIN is conda, but micromamba, mamba or conda is missing or failed"
    elif [[ ${#missing[@]} != 0 ]]; then
      install_with_apt "${missing[@]}" || install_with_conda "$CONDA_DIR" ||
        fail "cannot install ${missing[*]}" \
          "run ./dev where sudo works, or put micromamba, mamba or conda on PATH, which need no root"
    fi
  fi

  llvm_dir=/usr/lib/llvm-$LLVM python=/usr/bin/python3
  if [[ -e $CONDA_DIR/.complete ]]; then
    llvm_dir=$CONDA_DIR python=$CONDA_DIR/bin/python3
    export PATH=$CONDA_DIR/bin:$PATH CMAKE_PREFIX_PATH=$CONDA_DIR
  fi
  export TKC_LLVM_BIN=$llvm_dir/bin
}

# ---- Python and CUDA ----

# Any further arguments go to pip.
install_python_group() {
  local group=$1 stamp=.venv/.installed-$1 pins
  pins=$(sed -n '/^\[dependency-groups\]/,/^$/p' pyproject.toml)
  if ! .venv/bin/python -c 'import pip' 2>/dev/null; then
    "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
      fail "$python is older than 3.10" "set TKC_TOOLCHAIN=conda to use conda-forge's tools"
    say "creating .venv"
    "$python" -m venv --clear .venv
  fi
  [[ -e $stamp && $(<"$stamp") == "$pins" ]] && return
  say "installing pyproject.toml's \`$group\` packages from PyPI into .venv"
  local install=(.venv/bin/python -m pip install --quiet --disable-pip-version-check)
  "${install[@]}" 'pip>=25.1' # The first with --group.
  "${install[@]}" --group "$group" "${@:2}" || return
  echo "$pins" >"$stamp"
}

# The arguments are its folder and the oldest version that will do.
is_usable_toolkit() {
  local version
  version=$("$1/bin/nvcc" --version 2>/dev/null | sed -n 's/.*release \([0-9.]*\).*/\1/p') || return 1
  printf '%s\n' "$2" "$version" | sort -VC && compgen -G "$1/lib*/libnvrtc.so*" >/dev/null
}

set_up_cuda() {
  local root on_path=
  have nvcc && on_path=$(dirname "$(dirname "$(readlink -f "$(command -v nvcc)")")")
  local candidates=("${CUDA_HOME:-}" "${CUDA_PATH:-}" "$on_path" /usr/local/cuda)
  [[ ${TKC_CUDA:-} != wheels ]] || candidates=()
  for root in "${candidates[@]}"; do
    if [[ -n $root ]] && is_usable_toolkit "$root" "$OLDEST_CUDA"; then
      export CUDA_HOME=$root
      return
    fi
  done

  [[ -e .venv/.installed-cuda ]] || say "using NVIDIA's wheels in place of a CUDA toolkit, $OLDEST_CUDA or later"
  install_python_group cuda
  CUDA_HOME=$(.venv/bin/python -c 'import sysconfig; print(sysconfig.get_path("purelib"))')/nvidia/cu13
  export CUDA_HOME
  # A wheel cannot hold the links that nvcc and CMake expect.
  ln -sfn lib "$CUDA_HOME/lib64"
  ln -sf libcudart.so.13 "$CUDA_HOME/lib/libcudart.so"

  local driver
  driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | head -n 1) || true
  if [[ $driver =~ ^([0-9]+)\. && ${BASH_REMATCH[1]} -lt 580 ]]; then
    say "warning: these CUDA 13 wheels need driver 580 to run on the GPU, and this one is $driver"
    say "help: update the driver, or set CUDA_HOME to a CUDA $OLDEST_CUDA toolkit"
  fi
}

# tkc turns to this one only for a target that CUDA_HOME's lacks. It has a folder of its own, since
# other Python packages pin the same wheels at other versions.
set_up_recent_cuda() {
  is_usable_toolkit "$CUDA_HOME" "$RECENT_CUDA" ||
    install_python_group recent-cuda --upgrade --target .venv/recent-cuda ||
    say "warning: CUDA $RECENT_CUDA could not be installed, so tkc cannot compile for sm_107a"
}

# ---- What ./dev calls ----

# The arguments name the groups of tools that are wanted beyond the build's: `pytorch`, `test`,
# `lint`, `cute`.
set_up() {
  local group
  set_up_toolchain "$@"
  set_up_cuda
  set_up_recent_cuda
  install_python_group dlpack --upgrade --no-deps --target .venv/dlpack
  install_python_group xla --upgrade --no-deps --no-compile --target .venv/xla
  for group; do install_python_group "$group" --no-compile --no-warn-conflicts; done
}

# Builds the given targets, or all. A folder that plain CMake configured keeps its settings.
build() {
  local options=()
  if [[ ! -e $TKC_BUILD_DIR/CMakeCache.txt ]]; then
    options=(
      -G Ninja "-DCMAKE_C_COMPILER=$llvm_dir/bin/clang" "-DCMAKE_CXX_COMPILER=$llvm_dir/bin/clang++"
      "-DLLVM_DIR=$llvm_dir/lib/cmake/llvm" "-DCUDAToolkit_ROOT=$CUDA_HOME"
      "-DPython_EXECUTABLE=$python" -DCMAKE_{EXE,SHARED,MODULE}_LINKER_FLAGS=-fuse-ld=lld
      -DTKC_UNITY=ON
    )
    have ccache && options+=(-DCMAKE_CXX_COMPILER_LAUNCHER=ccache)
  fi
  # Always, so that the build learns of packages that were installed since it was last configured.
  cmake -B "$TKC_BUILD_DIR" --log-level=WARNING "${options[@]}" >/dev/null
  cmake --build "$TKC_BUILD_DIR" --parallel "${TKC_JOBS:-$(nproc)}" --target "${@:-all}"
}
