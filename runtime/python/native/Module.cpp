// The module `tkc._native`. _native.pyi declares its functions.
#include "native/Bridge.h"
#include "native/Kernel.h"
#include "native/Unlocked.h"
#include "native/Xla.h"

#include "check/FileSnapshot.h"
#include "support/InternalError.h"
#include "toolchain/Embedded.h"
#include "toolchain/Toolkit.h"

#include <structmember.h>

namespace tkc::python {
namespace {

constexpr const char *kKernelCapsule = "tkc.Kernel";

Kernel *unwrap(PyObject *capsule) {
  return static_cast<Kernel *>(PyCapsule_GetPointer(capsule, kKernelCapsule));
}

/// From a tuple of bytes.
bool readTexts(PyObject *tuple, std::vector<std::string> &texts) {
  for (Py_ssize_t i = 0, count = PyTuple_Size(tuple); i < count; ++i) {
    const char *text = PyBytes_AsString(PyTuple_GetItem(tuple, i));
    if (!text) return false;
    texts.emplace_back(text);
  }
  return !PyErr_Occurred();
}

/// From a tuple of (path, real path, text), all as bytes.
bool readFiles(PyObject *tuple, check::FileSnapshot::Files &files) {
  for (Py_ssize_t i = 0, count = PyTuple_Size(tuple); i < count; ++i) {
    const char *path = nullptr, *realPath = nullptr, *text = nullptr;
    Py_ssize_t size = 0;
    if (!PyArg_ParseTuple(PyTuple_GetItem(tuple, i), "yyy#", &path, &realPath, &text, &size))
      return false;
    files[path] = {realPath, {text, size_t(size)}};
  }
  return !PyErr_Occurred();
}

Object bytesOf(const std::string &text) {
  return Object(PyBytes_FromStringAndSize(text.data(), std::ssize(text)));
}

PyObject *openProgram(PyObject *, PyObject *arguments) {
  const char *path = nullptr, *text = nullptr, *arch = nullptr, *tuning = nullptr;
  Py_ssize_t size = 0;
  PyObject *include = nullptr, *saved = nullptr;
  int debug = 0;
  std::vector<std::string> folders;
  if (!PyArg_ParseTuple(arguments, "yz#OzpyO", &path, &text, &size, &include, &arch, &debug,
                        &tuning, &saved) ||
      !readTexts(include, folders))
    return nullptr;
  const Target *target = arch ? targetNamed(arch) : nullptr;
  if (arch && !target) return nullptr;

  check::FileSnapshot::Files files;
  if (saved != Py_None && !readFiles(saved, files)) return nullptr;
  auto snapshot = saved == Py_None ? check::FileSnapshot() : check::FileSnapshot(std::move(files));

  auto program = std::make_shared<calls::LoadedProgram>();
  program->debug = debug != 0;
  program->tuningPath = tuning;
  Diagnostics diagnostics;
  llvm::Error outcome = withoutInterpreterLock([&]() -> llvm::Error {
    Sources &sources = program->sources;
    auto input = text ? program::Input::fromText(path, {text, size_t(size)}, folders, sources,
                                                 diagnostics, &snapshot)
                      : program::Input::load(path, folders, sources, diagnostics, &snapshot);
    if (llvm::Error error = std::move(input).moveInto(program->input); error || !*tuning)
      return error;
    return tune::readTuningFile(tuning, sources, diagnostics).moveInto(program->tuning);
  });
  if (!report(std::move(outcome), diagnostics, Stage::Compiling)) return nullptr;
  Object kernels = tupleOf(program->input->kernels(), [&](const check::Signature &signature) {
    return wrap(std::make_unique<Kernel>(program, signature, target));
  });
  Object read = tupleOf(snapshot.files(), [](const auto &entry) {
    const auto &[asked, file] = entry;
    return makeTuple(bytesOf(asked), bytesOf(file.realPath), bytesOf(file.text));
  });
  return makeTuple(std::move(kernels), std::move(read)).release();
}

template <Screening screening>
PyObject *call(PyObject *, PyObject *const *arguments, Py_ssize_t count) {
  if (count != 3 || !PyTuple_Check(arguments[1]) || !PyDict_Check(arguments[2]))
    return PyErr_Format(PyExc_TypeError, "call takes a kernel, a tuple and a dictionary");
  Kernel *kernel = unwrap(arguments[0]);
  return kernel ? kernel->call(arguments[1], arguments[2], screening).release() : nullptr;
}

PyObject *callInGroup(PyObject *, PyObject *arguments) {
  PyObject *capsule = nullptr, *positional = nullptr, *named = nullptr, *group = nullptr;
  if (!PyArg_ParseTuple(arguments, "OO!O!O", &capsule, &PyTuple_Type, &positional, &PyDict_Type,
                        &named, &group))
    return nullptr;
  Kernel *kernel = unwrap(capsule);
  return kernel ? kernel->call(positional, named, Screening::None, group).release() : nullptr;
}

PyObject *describeFailure(PyObject *, PyObject *word) {
  const auto failure = static_cast<uint32_t>(PyLong_AsUnsignedLongMask(word));
  return toPython(std::string(tk::describe_failure(failure).message())).release();
}

/// An instance of `Callable`, the base of `tkc.Kernel`. With a `__call__` written in Python,
/// getting here would take a sixth of a warm call.
struct CallableObject {
  PyObject header;
  PyObject *handle;
};

PyObject *callObject(PyObject *self, PyObject *positional, PyObject *named) {
  const Object handle = Object::borrow(reinterpret_cast<CallableObject *>(self)->handle);
  Kernel *kernel = unwrap(handle.get());
  Object output = kernel ? kernel->call(positional, named, Screening::All) : Object();
  if (output.get() != Py_NotImplemented) return output.release();
  return callMethod(self, "_call_in_sight", positional,
                    named ? Object::borrow(named) : Object(PyDict_New()))
      .release();
}

void destroyObject(PyObject *self) {
  const Object handle(reinterpret_cast<CallableObject *>(self)->handle);
  const Object type(reinterpret_cast<PyObject *>(Py_TYPE(self)));
  reinterpret_cast<freefunc>(PyType_GetSlot(Py_TYPE(self), Py_tp_free))(self);
}

PyObject *allIdle(PyObject *, PyObject *probes) {
  const bool idle = areIdle(probes);
  return PyErr_Occurred() ? nullptr : toPython(idle).release();
}

PyObject *tune(PyObject *, PyObject *arguments) {
  PyObject *capsule = nullptr, *positional = nullptr, *named = nullptr;
  int schedules = 0;
  double seconds = 0;
  if (!PyArg_ParseTuple(arguments, "OO!O!pd", &capsule, &PyTuple_Type, &positional, &PyDict_Type,
                        &named, &schedules, &seconds))
    return nullptr;
  Kernel *kernel = unwrap(capsule);
  const tune::TuneOptions options{.schedules = schedules != 0, .seconds = seconds};
  return kernel ? kernel->tune(positional, named, options).release() : nullptr;
}

PyObject *signature(PyObject *, PyObject *capsule) {
  const Kernel *kernel = unwrap(capsule);
  return kernel ? kernel->signature().release() : nullptr;
}

template <Object (Kernel::*method)(PyObject *, PyObject *, int)>
PyObject *describeCall(PyObject *, PyObject *arguments) {
  PyObject *capsule = nullptr, *tensors = nullptr, *settings = nullptr;
  int ordinal = kHost;
  if (!PyArg_ParseTuple(arguments, "OOOi", &capsule, &tensors, &settings, &ordinal)) return nullptr;
  Kernel *kernel = unwrap(capsule);
  return kernel ? (kernel->*method)(tensors, settings, ordinal).release() : nullptr;
}

PyObject *derive(PyObject *, PyObject *arguments) {
  PyObject *capsule = nullptr, *tensors = nullptr, *settings = nullptr, *inputs = nullptr,
           *outputs = nullptr;
  int ordinal = kHost, deterministic = 0;
  grad::Request wanted;
  if (!PyArg_ParseTuple(arguments, "OOOiOOp", &capsule, &tensors, &settings, &ordinal, &inputs,
                        &outputs, &deterministic) ||
      !readTexts(inputs, wanted.inputs) || !readTexts(outputs, wanted.outputs))
    return nullptr;
  wanted.deterministic = deterministic != 0;
  Kernel *kernel = unwrap(capsule);
  return kernel ? kernel->derive(tensors, settings, ordinal, wanted).release() : nullptr;
}

PyObject *outline(PyObject *, PyObject *arguments) {
  PyObject *capsule = nullptr, *named = nullptr;
  int ordinal = kHost;
  if (!PyArg_ParseTuple(arguments, "OO!i", &capsule, &PyDict_Type, &named, &ordinal))
    return nullptr;
  Kernel *kernel = unwrap(capsule);
  return kernel ? kernel->outline(named, ordinal).release() : nullptr;
}

PyObject *stage(PyObject *, PyObject *arguments) {
  PyObject *capsule = nullptr, *named = nullptr;
  int ordinal = kHost;
  const char *identity = nullptr;
  if (!PyArg_ParseTuple(arguments, "OO!is", &capsule, &PyDict_Type, &named, &ordinal, &identity))
    return nullptr;
  Kernel *kernel = unwrap(capsule);
  if (!kernel) return nullptr;
  Py_IncRef(capsule); // XLA may call it at any time.
  return kernel->stage(named, ordinal, identity).release();
}

PyObject *listXlaTargets(PyObject *, PyObject *) { return xlaTargets().release(); }

PyObject *standardLibrary(PyObject *, PyObject *) {
  return tupleOf(
             toolchain::standardLibrary(),
             [](const toolchain::EmbeddedFile &file) { return makeTuple(file.path, file.text); })
      .release();
}

PyObject *addPackageFolders(PyObject *, PyObject *tuple) {
  std::vector<std::string> folders;
  if (!readTexts(tuple, folders)) return nullptr;
  for (std::string &folder : folders) toolchain::addPackageFolder(std::move(folder));
  return Object::none().release();
}

template <void (*action)()> PyObject *perform(PyObject *, PyObject *) {
  action();
  return Object::none().release();
}

/// A bug in tkc raises, and the user's process goes on.
template <auto function, typename... Parameters>
PyObject *guarded(PyObject *module, Parameters... parameters) {
  try {
    return function(module, parameters...);
  } catch (const std::bad_alloc &) {
    return PyErr_NoMemory();
  } catch (const std::exception &error) {
    report(failure(std::string("internal error: ") + error.what(),
                   "this is a bug in tkc, not in your program"),
           {}, Stage::Internal);
    return nullptr;
  }
}

template <auto function> PyMethodDef method(const char *name, int flags) {
  return {name, guarded<function, PyObject *>, flags};
}

template <Screening screening> PyMethodDef callingMethod(const char *name) {
  const auto function = guarded<call<screening>, PyObject *const *, Py_ssize_t>;
  // NOLINTNEXTLINE(bugprone-casting-through-void): the flag tells Python the real type.
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void *>(function)), METH_FASTCALL};
}

PyMethodDef methods[] = {
    method<openProgram>("open", METH_VARARGS),
    callingMethod<Screening::Values>("call_if_stored"),
    callingMethod<Screening::None>("call"),
    method<callInGroup>("call_in_group", METH_VARARGS),
    method<describeFailure>("describe_failure", METH_O),
    method<allIdle>("are_idle", METH_O),
    method<tune>("tune", METH_VARARGS),
    method<signature>("signature", METH_O),
    method<describeCall<&Kernel::impliedValues>>("implied_values", METH_VARARGS),
    method<describeCall<&Kernel::resultFormulas>>("result_formulas", METH_VARARGS),
    method<derive>("derive", METH_VARARGS),
    method<outline>("outline", METH_VARARGS),
    method<stage>("stage", METH_VARARGS),
    method<listXlaTargets>("xla_targets", METH_NOARGS),
    method<standardLibrary>("standard_library", METH_NOARGS),
    method<addPackageFolders>("add_package_folders", METH_O),
    method<perform<Unlocked::beforeFork>>("before_fork", METH_NOARGS),
    method<perform<Unlocked::afterForkInParent>>("after_fork_in_parent", METH_NOARGS),
    method<perform<Unlocked::afterForkInChild>>("after_fork_in_child", METH_NOARGS),
    {}};

PyMemberDef members[] = {{"_handle", T_OBJECT_EX, offsetof(CallableObject, handle)}, {}};
PyType_Slot slots[] = {
    {Py_tp_call, reinterpret_cast<void *>(guarded<callObject, PyObject *, PyObject *>)},
    {Py_tp_dealloc, reinterpret_cast<void *>(destroyObject)},
    {Py_tp_members, members},
    {}};
PyType_Spec callableType = {"tkc._native.Callable", sizeof(CallableObject), 0,
                            Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};

PyModuleDef definition = {PyModuleDef_HEAD_INIT, "tkc._native", nullptr, -1, methods};

} // namespace

Object wrap(std::unique_ptr<Kernel> kernel) {
  return Object(PyCapsule_New(kernel.release(), kKernelCapsule, [](PyObject *capsule) {
    delete static_cast<Kernel *>(PyCapsule_GetPointer(capsule, kKernelCapsule));
  }));
}

} // namespace tkc::python

PyMODINIT_FUNC PyInit__native() {
  tkc::throwOnInternalErrors();
  tkc::optionNames() = {.define = "",
                        .betweenDefines = ", ",
                        .arch = "arch=",
                        .defines = "a keyword",
                        .includeFolder = "`include=`",
                        .simulator = "CPU tensors under `tkc.simulate()`",
                        .interpreter = "CPU tensors"};
  tkc::python::Object module(PyModule_Create(&tkc::python::definition));
  const tkc::python::Object type(module ? PyType_FromSpec(&tkc::python::callableType) : nullptr);
  if (!type || PyModule_AddObjectRef(module.get(), "Callable", type.get()) != 0 ||
      PyModule_AddStringConstant(module.get(), "version", TKC_VERSION) != 0)
    return nullptr;
  return module.release();
}
