#include "tests/support/elements.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <sstream>

namespace switchml::testing {
namespace {

struct Format {
  uint64_t top() const { return (uint64_t{1} << exponent_bits) - 1; }
  int bias() const { return static_cast<int>(top() / 2); }
  uint64_t one() const { return uint64_t{1} << fraction_bits; }
  uint64_t sign() const { return one() << exponent_bits; }

  // The power of two that is the distance between floats near `value`.
  int Spacing(double value) const {
    return std::max(std::ilogb(value), 1 - bias()) - fraction_bits;
  }

  int exponent_bits;
  int fraction_bits;
};

bool IsFloat(DType dtype) { return dtype <= DType::kBFloat16; }

Format FormatOf(DType dtype) {
  constexpr std::array<Format, 4> kFormats = {
      {{8, 23}, {11, 52}, {5, 10}, {8, 7}}};
  return kFormats.at(static_cast<size_t>(dtype));
}

uint64_t BitsAt(DType dtype, const Elements& elements, size_t index) {
  uint64_t bits = 0;
  std::memcpy(&bits, &elements[index * SizeOf(dtype)], SizeOf(dtype));
  return bits;
}

void AppendBits(DType dtype, uint64_t bits, Elements& elements) {
  const size_t end = elements.size();
  elements.resize(end + SizeOf(dtype));
  std::memcpy(&elements[end], &bits, SizeOf(dtype));
}

int64_t IntegerAt(DType dtype, const Elements& elements, size_t index) {
  const uint64_t bits = BitsAt(dtype, elements, index);
  if (dtype == DType::kInt8) return static_cast<int8_t>(bits);
  if (dtype == DType::kInt32) return static_cast<int32_t>(bits);
  return static_cast<int64_t>(bits);
}

uint64_t RandomFloat(Format format, Values values, std::mt19937_64& random) {
  const uint64_t noise = random();
  const uint64_t dice = random();
  uint64_t fraction = noise % format.one();
  uint64_t exponent = format.bias() - 2 + dice % 4;
  if (values == Values::kDenormal) {
    exponent = 0;
    fraction >>= format.fraction_bits / 2;
  } else if (values == Values::kHuge) {
    exponent = format.top() - 2 - dice % 2;
  } else if (values == Values::kTopBinade) {
    exponent = format.top() - 1;
  } else if (values == Values::kAnything) {
    const std::array<uint64_t, 4> exponents = {0, 0, format.top(), exponent};
    exponent = dice % 5 == 4 ? dice / 5 % format.top() : exponents[dice % 5];
    if (random() % 4 != 0) fraction = 0;
  }
  return (noise >> 63) * format.sign() | exponent * format.one() | fraction;
}

uint64_t RandomInteger(DType dtype, std::mt19937_64& random) {
  const uint64_t sign = uint64_t{1} << (8 * SizeOf(dtype) - 1);
  const uint64_t noise = random();
  const std::array<uint64_t, 6> choices = {sign,  sign - 1,  UINT64_MAX,
                                           noise, noise | 1, noise | 1};
  return choices[random() % choices.size()];
}

uint64_t ReduceIntegers(ReduceOp op, const std::vector<int64_t>& terms) {
  if (op == ReduceOp::kMin) return std::ranges::min(terms);
  if (op == ReduceOp::kMax) return std::ranges::max(terms);
  __int128 sum = 0;
  uint64_t product = 1;
  for (const int64_t term : terms) {
    sum += term;
    product *= term;
  }
  if (op == ReduceOp::kAvg) sum /= std::ssize(terms);
  return op == ReduceOp::kProd ? product : static_cast<uint64_t>(sum);
}

template <typename T>
T InOrder(ReduceOp op, const std::vector<double>& terms) {
  auto result = static_cast<T>(terms[0]);
  for (size_t i = 1; i < terms.size(); ++i) {
    const auto term = static_cast<T>(terms[i]);
    result = op == ReduceOp::kProd ? result * term : result + term;
  }
  return op == ReduceOp::kAvg ? result / static_cast<T>(terms.size()) : result;
}

double ReduceFloats(DType dtype, ReduceOp op, std::vector<double> terms) {
  if (op == ReduceOp::kMin || op == ReduceOp::kMax) {
    if (std::ranges::any_of(terms, [](double x) { return std::isnan(x); })) {
      return NAN;
    }
    const auto less = [](double a, double b) {
      return a < b || (a == b && std::signbit(a) && !std::signbit(b));
    };
    return op == ReduceOp::kMin ? std::ranges::min(terms, less)
                                : std::ranges::max(terms, less);
  }
  const bool in_double = dtype == DType::kFloat64 ||
                         (op == ReduceOp::kAvg && dtype != DType::kFloat16);
  if (!in_double) return InOrder<float>(op, terms);
  const auto result = InOrder<double>(op, terms);
  if (op != ReduceOp::kAvg || std::isfinite(result)) return result;
  for (double& term : terms) term = std::ldexp(term, -20);
  return std::ldexp(InOrder<double>(op, terms), 20);
}

bool Same(DType dtype, const Elements& a, const Elements& b, size_t index) {
  return BitsAt(dtype, a, index) == BitsAt(dtype, b, index) ||
         (IsFloat(dtype) && std::isnan(FloatAt(dtype, a, index)) &&
          std::isnan(FloatAt(dtype, b, index)));
}

}  // namespace

size_t SizeOf(DType dtype) {
  constexpr std::array<size_t, 8> kSizes = {4, 8, 2, 2, 1, 1, 4, 8};
  return kSizes.at(static_cast<size_t>(dtype));
}

double FloatAt(DType dtype, const Elements& elements, size_t index) {
  const Format format = FormatOf(dtype);
  const uint64_t bits = BitsAt(dtype, elements, index);
  const uint64_t exponent = bits / format.one() & format.top();
  const uint64_t fraction = bits % format.one();
  double magnitude = fraction == 0 ? INFINITY : NAN;
  if (exponent != format.top()) {
    magnitude = std::ldexp(
        static_cast<double>(fraction + (exponent > 0 ? format.one() : 0)),
        std::max<int>(exponent, 1) - format.bias() - format.fraction_bits);
  }
  return (bits & format.sign()) != 0 ? -magnitude : magnitude;
}

void AppendFloat(DType dtype, double value, Elements& elements) {
  const Format format = FormatOf(dtype);
  const uint64_t infinity = format.top() * format.one();
  uint64_t bits = std::isnan(value) ? infinity + format.one() / 2 : infinity;
  if (std::isfinite(value) && std::ilogb(value) <= format.bias()) {
    const int spacing = format.Spacing(value);
    const auto units = static_cast<uint64_t>(
        std::nearbyint(std::ldexp(std::fabs(value), -spacing)));
    bits = (spacing - format.Spacing(0)) * format.one() + units;
  }
  AppendBits(dtype, bits | (std::signbit(value) ? format.sign() : 0), elements);
}

Elements RandomElements(DType dtype, Values values, size_t count,
                        uint64_t seed) {
  std::mt19937_64 random(seed);
  Elements elements;
  elements.reserve(count * SizeOf(dtype));
  for (size_t i = 0; i < count; ++i) {
    AppendBits(dtype,
               IsFloat(dtype) ? RandomFloat(FormatOf(dtype), values, random)
                              : RandomInteger(dtype, random),
               elements);
  }
  return elements;
}

Elements Reduced(DType dtype, ReduceOp op,
                 const std::vector<Elements>& inputs) {
  Elements result;
  std::vector<double> floats(inputs.size());
  std::vector<int64_t> integers(inputs.size());
  for (size_t i = 0; i < inputs[0].size() / SizeOf(dtype); ++i) {
    for (size_t rank = 0; rank < inputs.size(); ++rank) {
      if (IsFloat(dtype)) {
        floats[rank] = FloatAt(dtype, inputs[rank], i);
      } else {
        integers[rank] = IntegerAt(dtype, inputs[rank], i);
      }
    }
    if (IsFloat(dtype)) {
      AppendFloat(dtype, ReduceFloats(dtype, op, floats), result);
    } else {
      AppendBits(dtype, ReduceIntegers(op, integers), result);
    }
  }
  return result;
}

std::string Difference(DType dtype, const Elements& got,
                       const Elements& expected) {
  if (got.size() != expected.size()) return "the sizes differ";
  for (size_t i = 0; i < got.size() / SizeOf(dtype); ++i) {
    if (Same(dtype, got, expected, i)) continue;
    std::ostringstream fault;
    fault << "element " << i << " has the bits " << std::hex
          << BitsAt(dtype, got, i) << ", not " << BitsAt(dtype, expected, i);
    return fault.str();
  }
  return "";
}

std::string BeyondBound(DType dtype, ReduceOp op, int bits,
                        const std::vector<Elements>& inputs,
                        const Elements& got) {
  const Elements exact = Reduced(dtype, op, inputs);
  if (got.size() != exact.size()) return "the sizes differ";
  const Format format = FormatOf(dtype);
  const auto ranks = static_cast<double>(inputs.size());
  const double divisor = op == ReduceOp::kAvg ? ranks : 1;

  std::vector<double> sums(got.size() / SizeOf(dtype));
  double largest = 0;
  for (const Elements& input : inputs) {
    for (size_t i = 0; i < sums.size(); ++i) {
      const double term = FloatAt(dtype, input, i);
      sums[i] += term;
      // A packet with anything larger is exact, and so earns no slack.
      if (std::ilogb(term) < format.bias() && !std::isnan(term)) {
        largest = std::max(largest, std::fabs(term));
      }
    }
  }

  const double bound = std::ldexp(ranks * ranks * largest, 2 - bits) / divisor;
  const double max =
      std::ldexp(2 * format.one() - 1.0, format.bias() - format.fraction_bits);
  for (size_t i = 0; i < sums.size(); ++i) {
    if (Same(dtype, got, exact, i)) continue;
    const double value = FloatAt(dtype, got, i);
    const double truth = sums[i] / divisor;
    const bool right =
        std::isfinite(value)
            ? std::fabs(value - truth) <=
                      bound + std::ldexp(0.5, format.Spacing(value)) ||
                  (std::fabs(value) == max &&
                   std::fabs(value - truth) <= 2 * bound)
            : std::isinf(value) && std::copysign(1, value) * truth > max;
    if (right) continue;
    std::ostringstream fault;
    fault << std::hexfloat << "element " << i << " is " << value << ", not "
          << truth << " within " << bound;
    return fault.str();
  }
  return "";
}

}  // namespace switchml::testing
