// Python's arithmetic on machine numbers. NVRTC has no standard headers, so this needs none.

typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef float f32;
typedef double f64;

#define INLINE __device__ __forceinline__

template <class T> constexpr bool is_float = false;
template <> constexpr bool is_float<f32> = true;
template <> constexpr bool is_float<f64> = true;

template <class To, class From> INLINE To bits_as(From value) {
  To bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

INLINE f64 infinite() { return bits_as<f64>(0x7FF0000000000000ULL); }
INLINE f64 not_a_number() { return bits_as<f64>(0x7FF8000000000000ULL); }

// Integers wrap, which C++ promises only of unsigned ones.
template <class T> INLINE T add(T a, T b) {
  if constexpr (is_float<T>) return a + b; else return T(u64(a) + u64(b));
}
template <class T> INLINE T subtract(T a, T b) {
  if constexpr (is_float<T>) return a - b; else return T(u64(a) - u64(b));
}
template <class T> INLINE T multiply(T a, T b) {
  if constexpr (is_float<T>) return a * b; else return T(u64(a) * u64(b));
}
template <class T> INLINE T negate(T a) {
  if constexpr (is_float<T>) return -a; else return T(0 - u64(a));
}
template <class T> INLINE T magnitude(T a) {
  if constexpr (is_float<T>) return T(fabs(f64(a))); else return a > 0 ? a : negate(a);
}
template <class T> INLINE T invert(T a) { return T(~a); }
INLINE bool invert(bool a) { return !a; }

// The remainder has the divisor's sign. The least integer over -1 would overflow.
template <class T> INLINE T modulo(T a, T b) {
  T rest;
  if constexpr (is_float<T>) {
    rest = T(fmod(f64(a), f64(b)));
    if (rest == 0) return T(copysign(0.0, f64(b)));
  } else {
    rest = b < 1 && b == T(-1) ? T(0) : T(a % b);
  }
  return rest != 0 && (rest > 0) != (b > 0) ? T(rest + b) : rest;
}

template <class T> INLINE T floor_divide(T a, T b) {
  if constexpr (is_float<T>) {
    const T rest = T(fmod(f64(a), f64(b)));
    const T near = (a - rest) / b - T(rest != 0 && (rest > 0) != (b > 0));
    if (near == 0) return T(copysign(0.0, f64(a / b)));
    const T whole = T(floor(f64(near)));
    return near - whole > T(0.5) ? whole + 1 : whole;
  } else {
    if (b < 1 && b == T(-1)) return negate(a);
    return T(a / b - (a % b != 0 && (a > 0) != (b > 0)));
  }
}

template <class T> INLINE T power(T base, i64 exponent) {
  T result = 1, square = base;
  for (u64 rest = u64(magnitude(exponent)); rest; rest >>= 1) {
    if (rest & 1) result = multiply(result, square);
    square = multiply(square, square);
  }
  if (exponent >= 0) return result;
  if constexpr (is_float<T>) return 1 / result; else return magnitude(base) == 1 ? result : T(0);
}

INLINE i64 slice_end(i64 end, i64 size) {
  return end < -size ? 0 : end < 0 ? end + size : end < size ? end : size;
}

// As numpy.searchsorted, in whose order NaN comes last.
template <class T, class V> INLINE i64 search_sorted(const T* items, i64 size, V value, bool right) {
  i64 low = 0, high = size;
  while (low < high) {
    const i64 middle = (low + high) / 2;
    const V item = V(items[middle]);
    const bool after = right ? item <= value || value != value
                             : item < value || (value != value && item == item);
    if (after) low = middle + 1; else high = middle;
  }
  return low;
}

// Floats of 16 bits are only stored: they are worked on as f32. See kernels/floats.py.
INLINE u32 rounded_shift(u32 bits, int dropped) {
  return (bits + (1u << (dropped - 1)) - 1 + (bits >> dropped & 1)) >> dropped;
}

struct f16 {
  u16 bits;
  INLINE f16(f32 value) {
    const f32 size = magnitude(value);
    u32 half = rounded_shift(bits_as<u32>(size) - (112u << 23), 13);
    if (size < 0x1p-14f) half = bits_as<u32>(size + 0.5f) - bits_as<u32>(0.5f);
    if (!(size < 0x1p16f)) half = size != size ? 0x7E00 : 0x7C00;
    bits = u16(half | (bits_as<u32>(value) >> 16 & 0x8000));
  }
  INLINE operator f32() const {
    const u32 rest = u32(bits & 0x7FFF) << 13, sign = u32(bits & 0x8000) << 16;
    const bool special = (bits & 0x7C00) == 0x7C00;
    return bits_as<f32>(sign | (special ? rest | 0x7F800000 : bits_as<u32>(bits_as<f32>(rest) * 0x1p112f)));
  }
};

struct bf16 {
  u16 bits;
  INLINE bf16(f32 value) : bits(u16(value != value ? 0x7FC0 : rounded_shift(bits_as<u32>(value), 16))) {}
  INLINE operator f32() const { return bits_as<f32>(u32(bits) << 16); }
};
