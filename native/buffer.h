// Uninitialised bytes that start on a cache line.
#pragma once

#include <cstdint>
#include <memory>
#include <new>

namespace byheart {

class Buffer {
 public:
  uint8_t* data() const { return bytes_.get(); }

  // Makes room for `size` bytes. Growing loses the content.
  uint8_t* reserve(size_t size) {
    if (size > size_) {
      bytes_.reset(static_cast<uint8_t*>(::operator new(size, std::align_val_t{64})));
      size_ = size;
    }
    return data();
  }

 private:
  struct Free {
    void operator()(uint8_t* bytes) const { ::operator delete(bytes, std::align_val_t{64}); }
  };
  std::unique_ptr<uint8_t, Free> bytes_;
  size_t size_ = 0;
};

}  // namespace byheart
