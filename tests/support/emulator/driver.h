#pragma once

// What the calling thread is doing for XLA. handlers.cc sets it, and the driver holds jaxgpu to it.
struct HandlerCall {
  int device = 0;
  bool is_initializing = false;
};

extern thread_local HandlerCall handler_call;
