// The interfaces that PyTorch asks of a device and that Python cannot implement: an allocator, a
// device guard with streams and events, and hooks. Nothing is decided here; native.py is asked.
//
// A device storage is a CPU storage under another label, so that CPU kernels can work on it.

#include <ATen/CPUGeneratorImpl.h>
#include <ATen/core/TensorBase.h>
#include <ATen/core/dispatch/Dispatcher.h>
#include <ATen/detail/PrivateUse1HooksInterface.h>
#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>
#include <sys/mman.h>
#include <torch/library.h>

#include <cstring>
#include <map>
#include <mutex>

struct _object;
_object* THPVariable_Wrap(const at::TensorBase&);  // In libtorch_python; this spares us Python.h.

namespace {

using c10::DataPtr;
using c10::Device;
using c10::DeviceIndex;
using c10::Storage;
using c10::Stream;
using c10::TensorImpl;

constexpr auto NPU = c10::DeviceType::PrivateUse1;
constexpr size_t MAPPED_FROM_BYTES = 1 << 20;

// As Question in native.py. Times are simulated nanoseconds.
enum Question { COUNT, ALLOCATE, NEW_STREAM, STREAM_END, HOLD_STREAM, REACHED, WAIT, WAIT_ALL };
int64_t (*answer)(int question, int device, int64_t first, int64_t second);

thread_local DeviceIndex current_device = 0;
thread_local c10::StreamId current_streams[128] = {};
thread_local std::string failure;
thread_local bool out_of_memory;

int64_t ask(Question question, DeviceIndex device, int64_t first = 0, int64_t second = 0) {
  int64_t result = answer(question, device, first, second);
  std::string message = std::exchange(failure, "");
  TORCH_CHECK_WITH(OutOfMemoryError, message.empty() || !out_of_memory, message);
  TORCH_CHECK(message.empty(), message);
  return result;
}

DeviceIndex index_of(Device device) { return device.has_index() ? device.index() : current_device; }

// Storages die on any thread, with or without the GIL, so Python collects their blocks later.
// These are never destroyed: storages outlive static objects at exit.
std::mutex& lock = *new std::mutex;
auto& released = *new std::vector<int64_t>;
auto& pinned = *new std::map<const char*, size_t, std::greater<>>;

struct Held {
  Storage host;
  int64_t block;
};

void release(void* context) {
  std::unique_ptr<Held> held(static_cast<Held*>(context));
  std::lock_guard guard(lock);
  if (held->block) released.push_back(held->block);
}

DataPtr label(const Storage& host, DeviceIndex device, int64_t block) {
  return {host.mutable_data(), new Held{host, block}, release, Device(NPU, device)};
}

Held* held_by(const TensorImpl* tensor) {
  return tensor->storage().data_ptr().cast_context<Held>(release);
}

Storage host_storage(size_t size, DataPtr data) {
  return {Storage::use_byte_size_t(), size, std::move(data), c10::GetCPUAllocator(), true};
}

// Zeros. A large storage takes none of the host's memory until it is written.
Storage zeros(size_t size) {
  if (size < MAPPED_FROM_BYTES) {
    DataPtr data = c10::GetCPUAllocator()->allocate(size);
    if (size) std::memset(data.get(), 0, size);
    return host_storage(size, std::move(data));
  }
  int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* start = mmap(nullptr, size, PROT_READ | PROT_WRITE, flags, -1, 0);
  TORCH_CHECK(start != MAP_FAILED, "The host cannot map ", size, " bytes for a simulated tensor.");
  auto unmap = [size](void* pointer) { munmap(pointer, size); };
  return host_storage(size, c10::InefficientStdFunctionContext::makeDataPtr(start, unmap, at::kCPU));
}

struct Allocator : c10::Allocator {
  DataPtr allocate(size_t size) override {
    int64_t block = ask(ALLOCATE, current_device, size);
    return label(zeros(size), current_device, block);
  }
  void copy_data(void* to, const void* from, size_t size) const override {
    default_copy_data(to, from, size);
  }
} allocator;

struct PinnedAllocator : Allocator {
  DataPtr allocate(size_t size) override {
    Storage memory = zeros(size);
    auto start = static_cast<char*>(memory.mutable_data());
    std::lock_guard guard(lock);
    pinned[start] = size;
    auto unpin = [memory, start](void*) {
      std::lock_guard guard(lock);
      pinned.erase(start);
    };
    return c10::InefficientStdFunctionContext::makeDataPtr(start, unpin, at::kCPU);
  }
} pinned_allocator;

struct Event {
  DeviceIndex device;
  int64_t time;
};

struct Guard : c10::impl::DeviceGuardImplInterface {
  static Event& event(void* pointer) { return *static_cast<Event*>(pointer); }
  static Stream stream(Device device, c10::StreamId id) {
    return Stream(Stream::UNSAFE, Device(NPU, index_of(device)), id);
  }
  static int64_t end_of(const Stream& s) { return ask(STREAM_END, s.device_index(), s.id()); }

  c10::DeviceType type() const override { return NPU; }
  DeviceIndex deviceCount() const noexcept override { return answer(COUNT, 0, 0, 0); }
  Device getDevice() const override { return Device(NPU, current_device); }
  void setDevice(Device d) const override { current_device = index_of(d); }
  void uncheckedSetDevice(Device d) const noexcept override { current_device = index_of(d); }
  Device exchangeDevice(Device d) const override {
    return Device(NPU, std::exchange(current_device, index_of(d)));
  }
  void synchronizeDevice(DeviceIndex device) const override { ask(WAIT_ALL, device); }

  Stream getStream(Device d) const override { return stream(d, current_streams[index_of(d)]); }
  Stream getDefaultStream(Device d) const override { return stream(d, 0); }
  Stream getNewStream(Device d, int) const override {
    return stream(d, ask(NEW_STREAM, index_of(d)));
  }
  Stream getStreamFromGlobalPool(Device d, bool) const override { return getNewStream(d, 0); }
  Stream exchangeStream(Stream s) const override {
    return stream(s.device(), std::exchange(current_streams[s.device_index()], s.id()));
  }
  bool queryStream(const Stream& s) const override {
    return ask(REACHED, s.device_index(), end_of(s));
  }
  void synchronizeStream(const Stream& s) const override { ask(WAIT, s.device_index(), end_of(s)); }

  void record(void** e, const Stream& s, DeviceIndex, c10::EventFlag) const override {
    if (!*e) *e = new Event;
    event(*e) = {s.device_index(), end_of(s)};
  }
  void destroyEvent(void* e, DeviceIndex) const noexcept override { delete static_cast<Event*>(e); }
  void block(void* e, const Stream& s) const override {
    if (e) ask(HOLD_STREAM, s.device_index(), s.id(), event(e).time);
  }
  bool queryEvent(void* e) const override {
    return !e || ask(REACHED, event(e).device, event(e).time);
  }
  void synchronizeEvent(void* e) const override {
    if (e) ask(WAIT, event(e).device, event(e).time);
  }
  double elapsedTime(void* first, void* second, DeviceIndex) const override {
    return (event(second).time - event(first).time) / 1e6;
  }
} guard;

struct Generator : at::CPUGeneratorImpl {
  explicit Generator(DeviceIndex device) {
    device_ = Device(NPU, device);
    key_set_ = c10::DispatchKeySet(c10::DispatchKey::PrivateUse1);
  }
  Generator* clone_impl() const override {
    auto copy = new Generator(device_.index());
    copy->set_state(*get_state());
    return copy;
  }
};

struct Hooks : at::PrivateUse1HooksInterface {
  bool isBuilt() const override { return true; }
  bool isAvailable() const override { return guard.deviceCount() > 0; }
  bool hasPrimaryContext(DeviceIndex) const override { return true; }
  DeviceIndex deviceCount() const override { return guard.deviceCount(); }
  DeviceIndex getCurrentDevice() const override { return current_device; }
  at::Generator getNewGenerator(DeviceIndex device) const override {
    return at::make_generator<Generator>(device);
  }
  c10::Allocator* getPinnedMemoryAllocator() const override { return &pinned_allocator; }
  bool isPinnedPtr(const void* data) const override {
    auto byte = static_cast<const char*>(data);
    std::lock_guard guard(lock);
    auto below = pinned.lower_bound(byte);
    return below != pinned.end() && byte < below->first + below->second;
  }
  void resizePrivateUse1Bytes(const Storage& storage, size_t size) const override {
    Device previous = guard.exchangeDevice(storage.device());
    DataPtr data = allocator.allocate(size);
    guard.setDevice(previous);
    if (size_t kept = std::min(size, storage.nbytes())) std::memcpy(data.get(), storage.data(), kept);
    storage.set_data_ptr_noswap(std::move(data));
    storage.set_nbytes(size);
  }
} hooks;

void copy_geometry(TensorImpl* to, const TensorImpl* from) {
  to->set_sizes_and_strides(from->sizes(), from->strides(), from->storage_offset());
  to->_set_conj(from->is_conj());
  to->_set_neg(from->is_neg());
}

_object* tensor_like(const TensorImpl* model, Storage storage, c10::DispatchKey key) {
  auto made = c10::make_intrusive<TensorImpl>(std::move(storage), key, model->dtype());
  copy_geometry(made.get(), model);
  return THPVariable_Wrap(at::TensorBase(std::move(made)));
}

void as_on_the_cpu(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
}

}  // namespace

// Called through ctypes with the GIL held.
extern "C" {

void npu_register(decltype(answer) callback) {
  answer = callback;
  c10::SetAllocator(NPU, &allocator);
  c10::impl::registerDeviceGuard(NPU, &guard);
  at::RegisterPrivateUse1HooksInterface(&hooks);
}

// For an operator that only describes memory, and whose CPU kernel therefore serves any device.
void npu_use_cpu_kernel(const char* name) {
  static auto& aten = *new torch::Library(torch::Library::IMPL, "aten", c10::DispatchKey::PrivateUse1,
                                          __FILE__, __LINE__);
  aten.impl(name, torch::CppFunction::makeFromBoxedFunction<&as_on_the_cpu>());
}

void npu_fail(const char* message, bool is_memory) {
  failure = message;
  out_of_memory = is_memory;
}

int npu_device() { return current_device; }
void npu_set_device(int device) { current_device = device; }
int64_t npu_stream(int device) { return current_streams[device]; }
int64_t npu_block(const TensorImpl* tensor) { return held_by(tensor) ? held_by(tensor)->block : 0; }
void npu_mark_as_number(TensorImpl* tensor) { tensor->set_wrapped_number(true); }
size_t npu_storage_bytes(const TensorImpl* tensor) { return tensor->storage().nbytes(); }

// A block whose storage has died, or 0.
int64_t npu_next_released() {
  std::lock_guard guard(lock);
  if (released.empty()) return 0;
  int64_t block = released.back();
  released.pop_back();
  return block;
}

// The CPU tensor over a device tensor's memory.
_object* npu_on_host(const TensorImpl* tensor) {
  const Storage& storage = tensor->storage();
  Held* held = held_by(tensor);
  // A slice of a storage has no block of its own.
  Storage host = held ? held->host
                      : host_storage(storage.nbytes(), DataPtr(storage.mutable_data(), at::kCPU));
  return tensor_like(tensor, std::move(host), c10::DispatchKey::CPU);
}

// The device tensor over a CPU tensor's memory, or over new zeros for a meta tensor. None if the
// host has no room for those.
_object* npu_on_device(const TensorImpl* tensor, int device, int64_t block) try {
  size_t size = tensor->storage().nbytes();
  DataPtr data = label(tensor->is_meta() ? zeros(size) : tensor->storage(), device, block);
  Storage storage(Storage::use_byte_size_t(), size, std::move(data), &allocator, true);
  return tensor_like(tensor, std::move(storage), c10::DispatchKey::PrivateUse1);
} catch (const c10::Error&) {
  return THPVariable_Wrap(at::TensorBase());
}

// Take over the shape that a CPU kernel gave the view of its output. True if the memory moved.
bool npu_follow(TensorImpl* tensor, const TensorImpl* view) {
  if (tensor->sizes() != view->sizes() || tensor->strides() != view->strides())
    copy_geometry(tensor, view);
  return tensor->storage().data() != view->storage().data();
}

void npu_move(TensorImpl* tensor, const TensorImpl* view, int64_t block) {
  const Storage& storage = tensor->storage();
  storage.set_data_ptr_noswap(label(view->storage(), storage.device().index(), block));
  storage.set_nbytes(view->storage().nbytes());
}
}
