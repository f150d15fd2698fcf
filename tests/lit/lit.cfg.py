"""lit's configuration. Run `lit -sv tests/lit`, with -Dbuild_dir=DIR if that is not build/."""

import os
import sys
from pathlib import Path

import lit.formats

HERE = Path(__file__).resolve().parent
sys.path.insert(0, str(HERE.parent))
import environment

build_dir = Path(lit_config.params.get("build_dir", environment.DEFAULT_BUILD_DIR)).resolve()
tools = environment.find_tools(build_dir)
if not tools.llvm_test_tools:
    lit_config.fatal(f"{build_dir} is not a build folder that has found FileCheck; run ./dev build")

config.name = "tkc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".tk", ".ir", ".ptx", ".test"]
config.excludes = ["Inputs"]
config.test_source_root = str(HERE)
config.test_exec_root = str(build_dir / "tests" / "lit")

folders = [build_dir / "bin", tools.llvm_test_tools, tools.llvm_tools]
if tools.nvcc:
    config.available_features.add("cuda")
    folders.append(tools.nvcc.parent)
if environment.has_gpu():
    config.available_features.add("gpu")
config.environment["PATH"] = os.pathsep.join([*map(str, folders), os.environ["PATH"]])
config.environment["XDG_CACHE_HOME"] = str(build_dir / "tests" / "cache")
config.environment.update(environment.POISONED_HEAP)
for name in "CUDA_HOME", "CUDA_PATH", "CUDA_VISIBLE_DEVICES", "HOME":
    if name in os.environ:
        config.environment[name] = os.environ[name]

config.substitutions += [
    ("%root", str(environment.ROOT)),
    ("%conformance", str(environment.ROOT / "tests" / "conformance")),
    ("%python", sys.executable),
    ("%cxx", str(tools.cxx)),
]
