// Lets XLA's CPU backend call jaxgpu's handlers as its GPU backend would: with a stream, with a
// device's context current, and in the initialise stage before the execute stage.
#include <utility>

#include "driver.h"
#include "setting.h"
#include "xla/ffi/api/c_api.h"

namespace {

constexpr int kMaxHandlers = 64;
XLA_FFI_Handler* originals[kMaxHandlers];

XLA_FFI_Error* call(XLA_FFI_Handler* handler, XLA_FFI_CallFrame* frame) {
  // With no context, XLA is only asking for the handler's traits.
  if (!frame->ctx) return handler(frame);
  XLA_FFI_DeviceOrdinal_Get_Args device = {};
  device.struct_size = XLA_FFI_DeviceOrdinal_Get_Args_STRUCT_SIZE, device.ctx = frame->ctx;
  if (XLA_FFI_Error* error = frame->api->XLA_FFI_DeviceOrdinal_Get(&device)) return error;

  XLA_FFI_Api api = *frame->api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args*) -> XLA_FFI_Error* { return nullptr; };
  XLA_FFI_CallFrame staged = *frame;
  staged.api = &api;
  for (const auto stage : {XLA_FFI_ExecutionStage_INITIALIZE, XLA_FFI_ExecutionStage_EXECUTE}) {
    staged.stage = stage;
    handler_call = {device.device_ordinal, stage == XLA_FFI_ExecutionStage_INITIALIZE};
    if (XLA_FFI_Error* error = handler(&staged)) return error;
  }
  return nullptr;
}

template <int... kSlots>
XLA_FFI_Handler* wrapper(int slot, std::integer_sequence<int, kSlots...>) {
  XLA_FFI_Handler* const wrappers[] = {
      [](XLA_FFI_CallFrame* frame) { return call(originals[kSlots], frame); }...};
  return wrappers[slot];
}

}  // namespace

extern "C" XLA_FFI_Handler* wrap_handler(XLA_FFI_Handler* handler) {
  static int count = 0;
  if (count == kMaxHandlers) return nullptr;
  originals[count] = handler;
  return wrapper(count++, std::make_integer_sequence<int, kMaxHandlers>());
}

// A handler that claims to be built for the FFI's minor version EMULATED_FFI_VERSION.
extern "C" XLA_FFI_Error* handler_of_another_version(XLA_FFI_CallFrame* frame) {
  XLA_FFI_Error* const error = originals[0](frame);
  const auto* request = reinterpret_cast<const XLA_FFI_Metadata_Extension*>(frame->extension_start);
  request->metadata->api_version.minor_version = setting("EMULATED_FFI_VERSION", 0);
  return error;
}
