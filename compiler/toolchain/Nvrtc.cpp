#include "toolchain/Nvrtc.h"

#include "toolchain/Cache.h"
#include "toolchain/CudaHeaders.h"
#include "toolchain/Embedded.h"
#include "toolchain/SharedLibrary.h"
#include "toolchain/Toolkit.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/ADT/ScopeExit.h"
#include "llvm/Support/Path.h"

#include <fmt/core.h>
#include <nvrtc.h>

namespace tkc::toolchain {
namespace {

/// The functions of NVRTC that are used. It is loaded when it is needed, not linked.
struct Api {
  using Program = nvrtcProgram;
  struct Output {
    decltype(&nvrtcGetPTXSize) size;
    decltype(&nvrtcGetPTX) get;

    std::string of(Program program) const {
      size_t bytes = 0;
      if (size(program, &bytes) != NVRTC_SUCCESS || bytes == 0) return "";
      std::string data(bytes, '\0');
      return get(program, data.data()) == NVRTC_SUCCESS ? data : "";
    }
    std::string textOf(Program program) const {
      return llvm::StringRef(of(program)).rtrim('\0').str();
    }
  };

  decltype(&nvrtcVersion) version;
  decltype(&nvrtcGetErrorString) errorText;
  decltype(&nvrtcCreateProgram) create;
  decltype(&nvrtcDestroyProgram) destroy;
  decltype(&nvrtcCompileProgram) compile;
  Output log, ptx, cubin;
};

llvm::Expected<Api> load(const std::string &path) {
  // NVRTC opens its built-ins by name, which fails unless their folder is on the loader's path or
  // they are loaded already.
  for (const std::string &builtins :
       entriesStartingWith(llvm::sys::path::parent_path(path).str(), "libnvrtc-builtins.so."))
    std::ignore = SharedLibrary(builtins);

  SharedLibrary library(path);
  Api api{};
  library.bind(api.version, "nvrtcVersion");
  library.bind(api.errorText, "nvrtcGetErrorString");
  library.bind(api.create, "nvrtcCreateProgram");
  library.bind(api.destroy, "nvrtcDestroyProgram");
  library.bind(api.compile, "nvrtcCompileProgram");
  library.bind(api.log.size, "nvrtcGetProgramLogSize");
  library.bind(api.log.get, "nvrtcGetProgramLog");
  library.bind(api.ptx.size, "nvrtcGetPTXSize");
  library.bind(api.ptx.get, "nvrtcGetPTX");
  library.bind(api.cubin.size, "nvrtcGetCUBINSize");
  library.bind(api.cubin.get, "nvrtcGetCUBIN");
  if (!library.problem().empty())
    return failure(fmt::format("cannot load NVRTC from `{}`: {}", path, library.problem()),
                   "set TKC_CUDA_HOME to a whole CUDA toolkit, 12.8 or later");
  return api;
}

std::vector<std::string> flagsFor(const DeviceSource &source, const std::string &library) {
  std::vector<std::string> flags = {"-std=c++17", "-arch=" + source.destination.architecture};
  if (source.lineInfo) flags.emplace_back("-lineinfo");
  if (source.destination.wantsCubin()) flags.emplace_back("--ptxas-options=-v");
  if (holdsImports(source.text)) {
    flags.emplace_back("-default-device");   // NVRTC refuses even an unused host function.
    flags.emplace_back("-diag-suppress=47"); // Two headers define a macro in different words.
    for (const std::string &folder : cudaIncludeFolders(library)) flags.push_back("-I" + folder);
  }
  return flags;
}

/// Device code includes only the .cuh headers.
std::vector<EmbeddedFile> deviceHeaders() {
  std::vector<EmbeddedFile> headers;
  for (const EmbeddedFile &header : runtimeHeaders())
    if (header.path.ends_with(".cuh")) headers.push_back(header);
  return headers;
}

llvm::Expected<DeviceCode> compile(const std::string &library, const DeviceSource &source,
                                   std::vector<std::string> flags) {
  llvm::Expected<Api> api = load(library);
  if (!api) return api.takeError();
  int major = 0, minor = 0;
  api->version(&major, &minor);
  // This spares it the built-in declarations of textures and the like.
  if (std::pair(major, minor) >= std::pair(12, 4) && !holdsImports(source.text))
    flags.emplace_back("--minimal");
  // NVRTC's own cache would start the driver, and a hit in it has no report from ptxas.
  if (std::pair(major, minor) >= std::pair(12, 9)) flags.emplace_back("--no-cache");

  std::vector<const char *> names, texts, options;
  for (const EmbeddedFile &header : deviceHeaders()) {
    // NOLINTBEGIN(bugprone-suspicious-stringview-data-usage): embedded strings end in a null.
    names.push_back(header.path.data());
    texts.push_back(header.text.data());
    // NOLINTEND(bugprone-suspicious-stringview-data-usage)
  }
  options.reserve(flags.size());
  for (const std::string &flag : flags) options.push_back(flag.c_str());

  Api::Program program = nullptr;
  if (const nvrtcResult status =
          api->create(&program, source.text.c_str(), source.name.c_str(),
                      static_cast<int>(names.size()), texts.data(), names.data()))
    return failure(fmt::format("NVRTC could not start: {}", api->errorText(status)));
  const llvm::scope_exit destroy([&] { api->destroy(&program); });

  const nvrtcResult status =
      api->compile(program, static_cast<int>(options.size()), options.data());
  std::string log = api->log.textOf(program);
  const std::string shown = llvm::StringRef(log).rtrim().str();
  if (status == NVRTC_ERROR_INVALID_OPTION)
    return failure(fmt::format("CUDA {}.{} cannot compile for {}: {}", major, minor,
                               source.destination.architecture, shown),
                   "set TKC_CUDA_HOME to a newer toolkit, or choose another --arch");
  if (status == NVRTC_ERROR_COMPILATION && holdsImports(source.text))
    return failure(fmt::format("NVRTC {}.{} refuses this kernel, or a header that it imports:\n{}",
                               major, minor, shown),
                   "`--emit cuda` or `run --dump DIR` saves the code that these lines count in");
  if (status == NVRTC_ERROR_COMPILATION)
    return llvm::make_error<Failure>(
        ExitStatus::Bug,
        fmt::format("NVRTC {}.{} refuses the code that tkc generated:\n{}", major, minor, shown),
        "this is a bug in tkc; `--emit cuda` or `run --dump DIR` saves the code for a report");
  if (status != NVRTC_SUCCESS)
    return failure(fmt::format("NVRTC failed with {}: {}", api->errorText(status), shown));
  return DeviceCode{api->ptx.textOf(program),
                    source.destination.wantsCubin() ? api->cubin.of(program) : "", std::move(log)};
}

} // namespace

llvm::Expected<std::string> versionOfNvrtc(const std::string &library) {
  llvm::Expected<Api> api = load(library);
  if (!api) return api.takeError();
  int major = 0, minor = 0;
  api->version(&major, &minor);
  return fmt::format("{}.{}", major, minor);
}

llvm::Expected<DeviceCode> compileWithNvrtc(const DeviceSource &source) {
  llvm::Expected<std::string> library = findNvrtc(source.destination);
  if (!library) return library.takeError();
  const std::vector<std::string> flags = flagsFor(source, *library);

  // It stands for the toolkit's version. Loading the library to ask would cost more than a hit.
  const std::string identity = Cache::fingerprint(*library);
  std::vector<llvm::StringRef> inputs = {identity, source.name,
                                         source.key.empty() ? source.text : source.key};
  llvm::append_range(inputs, flags);
  for (const EmbeddedFile &header : deviceHeaders()) {
    inputs.emplace_back(header.path);
    inputs.emplace_back(header.text);
  }
  const std::string key = Cache::key(inputs);
  const Cache cache = Cache::fromEnvironment();
  if (auto parts = cache.find(key); parts && parts->size() == 3)
    return DeviceCode{std::move((*parts)[0]), std::move((*parts)[1]), std::move((*parts)[2])};

  llvm::Expected<DeviceCode> code = compile(*library, source, flags);
  if (code) cache.store(key, {code->ptx, code->cubin, code->log});
  return code;
}

} // namespace tkc::toolchain
