// The module `tkc._native`. _native.pyi declares its functions.
#include "native/Bridge.h"
#include "native/Kernel.h"

#include "driver/Embedded.h"
#include "driver/Toolkit.h"

namespace tkc::python {
namespace {

constexpr const char *kKernelCapsule = "tkc.Kernel";

Object wrap(std::unique_ptr<Kernel> kernel) {
  return Object(PyCapsule_New(kernel.release(), kKernelCapsule, [](PyObject *capsule) {
    delete static_cast<Kernel *>(PyCapsule_GetPointer(capsule, kKernelCapsule));
  }));
}

Kernel *unwrap(PyObject *capsule) {
  return static_cast<Kernel *>(PyCapsule_GetPointer(capsule, kKernelCapsule));
}

bool readPaths(PyObject *tuple, std::vector<std::string> &paths) {
  for (Py_ssize_t i = 0, count = PyTuple_Size(tuple); i < count; ++i) {
    const char *path = PyBytes_AsString(PyTuple_GetItem(tuple, i));
    if (!path) return false;
    paths.emplace_back(path);
  }
  return !PyErr_Occurred();
}

PyObject *open(PyObject *, PyObject *arguments) {
  const char *path = nullptr, *text = nullptr, *arch = nullptr, *tuning = nullptr;
  Py_ssize_t size = 0;
  PyObject *include = nullptr;
  int debug = 0;
  std::vector<std::string> folders;
  if (!PyArg_ParseTuple(arguments, "yz#Ozpy", &path, &text, &size, &include, &arch, &debug,
                        &tuning) ||
      !readPaths(include, folders))
    return nullptr;
  const Target *target = arch ? targetNamed(arch) : nullptr;
  if (arch && !target) return nullptr;

  auto program = std::make_shared<driver::LoadedProgram>();
  program->debug = debug != 0;
  program->tuningPath = tuning;
  Diagnostics diagnostics;
  llvm::Error outcome = withoutInterpreterLock([&]() -> llvm::Error {
    Sources &sources = program->sources;
    auto input =
        text ? driver::Input::fromText(path, {text, size_t(size)}, folders, sources, diagnostics)
             : driver::Input::load(path, folders, sources, diagnostics);
    if (llvm::Error error = std::move(input).moveInto(program->input); error || !*tuning)
      return error;
    return driver::readTuningFile(tuning, sources, diagnostics).moveInto(program->tuning);
  });
  if (!report(std::move(outcome), diagnostics, Stage::Compiling)) return nullptr;
  return tupleOf(program->input->kernels(),
                 [&](const check::Signature &signature) {
                   return wrap(std::make_unique<Kernel>(program, signature, target));
                 })
      .release();
}

PyObject *call(PyObject *, PyObject *const *arguments, Py_ssize_t count) {
  if (count != 3 || !PyTuple_Check(arguments[1]) || !PyDict_Check(arguments[2]))
    return PyErr_Format(PyExc_TypeError, "call takes a kernel, a tuple and a dictionary");
  Kernel *kernel = unwrap(arguments[0]);
  return kernel ? kernel->call(arguments[1], arguments[2]).release() : nullptr;
}

PyObject *tune(PyObject *, PyObject *arguments) {
  PyObject *capsule = nullptr, *positional = nullptr, *named = nullptr;
  int schedules = 0;
  double seconds = 0;
  if (!PyArg_ParseTuple(arguments, "OO!O!pd", &capsule, &PyTuple_Type, &positional, &PyDict_Type,
                        &named, &schedules, &seconds))
    return nullptr;
  Kernel *kernel = unwrap(capsule);
  const driver::TuneOptions options{.schedules = schedules != 0, .seconds = seconds};
  return kernel ? kernel->tune(positional, named, options).release() : nullptr;
}

PyObject *signature(PyObject *, PyObject *capsule) {
  const Kernel *kernel = unwrap(capsule);
  return kernel ? kernel->signature().release() : nullptr;
}

PyObject *resultFormulas(PyObject *, PyObject *arguments) {
  PyObject *capsule = nullptr, *tensors = nullptr, *settings = nullptr;
  if (!PyArg_ParseTuple(arguments, "OOO", &capsule, &tensors, &settings)) return nullptr;
  Kernel *kernel = unwrap(capsule);
  return kernel ? kernel->resultFormulas(tensors, settings).release() : nullptr;
}

PyObject *standardLibrary(PyObject *, PyObject *) {
  return tupleOf(driver::standardLibrary(),
                 [](const driver::EmbeddedFile &file) { return makeTuple(file.path, file.text); })
      .release();
}

PyObject *addPackageFolders(PyObject *, PyObject *tuple) {
  std::vector<std::string> folders;
  if (!readPaths(tuple, folders)) return nullptr;
  for (std::string &folder : folders) driver::addPackageFolder(std::move(folder));
  return Object::none().release();
}

PyMethodDef methods[] = {
    {"open", open, METH_VARARGS},
    // NOLINTNEXTLINE(bugprone-casting-through-void): the flag tells Python the real type.
    {"call", reinterpret_cast<PyCFunction>(reinterpret_cast<void *>(call)), METH_FASTCALL},
    {"tune", tune, METH_VARARGS},
    {"signature", signature, METH_O},
    {"result_formulas", resultFormulas, METH_VARARGS},
    {"standard_library", standardLibrary, METH_NOARGS},
    {"add_package_folders", addPackageFolders, METH_O},
    {}};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tkc._native", nullptr, -1, methods};

} // namespace
} // namespace tkc::python

PyMODINIT_FUNC PyInit__native() {
  tkc::python::Object module(PyModule_Create(&tkc::python::definition));
  if (!module || PyModule_AddStringConstant(module.get(), "version", TKC_VERSION) != 0)
    return nullptr;
  return module.release();
}
