#pragma once

#include <cstdlib>

// A number from the environment, by which a test describes the machine that is emulated.
inline int setting(const char* name, int usual) {
  const char* text = getenv(name);
  return text ? atoi(text) : usual;
}
