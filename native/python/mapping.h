// A file mapped for reading. Python's own mmap keeps a descriptor open for each, and a pack has hundreds.
#pragma once

#include <cstdint>
#include <system_error>

#ifdef _WIN32
#define NOMINMAX
#include <io.h>
#include <windows.h>
#else
#include <sys/mman.h>
#endif

namespace byheart {

class Mapping {
 public:
  Mapping(int descriptor, size_t size) : size(size) {
#ifdef _WIN32
    HANDLE section = CreateFileMappingW((HANDLE)_get_osfhandle(descriptor), nullptr, PAGE_READONLY, 0, 0, nullptr);
    bytes = section ? MapViewOfFile(section, FILE_MAP_READ, 0, 0, size) : nullptr;
    std::error_code error(int(GetLastError()), std::system_category());
    if (section) CloseHandle(section);
    if (!bytes) throw std::system_error(error);
#else
    int flags = MAP_SHARED;
#ifdef MAP_POPULATE
    flags |= MAP_POPULATE;  // the checksum reads it all at once
#endif
    bytes = mmap(nullptr, size, PROT_READ, flags, descriptor, 0);
    if (bytes == MAP_FAILED) throw std::system_error(errno, std::generic_category());
#endif
  }

  Mapping(const Mapping&) = delete;

  ~Mapping() {
#ifdef _WIN32
    UnmapViewOfFile(bytes);
#else
    munmap(bytes, size);
#endif
  }

  void* bytes;
  const size_t size;
};

}  // namespace byheart
