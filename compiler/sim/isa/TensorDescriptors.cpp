#include "sim/isa/TensorDescriptors.h"

#include "sim/machine/TensorMap.h"

#include <fmt/format.h>

namespace tkc::sim {
namespace {

/// Hands out the fields of a descriptor, and knows which bits nobody asked for.
class Fields {
public:
  explicit Fields(uint64_t bits) : rest(bits) {}

  uint32_t take(unsigned first, unsigned count = 1) {
    const uint64_t mask = ((uint64_t{1} << count) - 1) << first, value = rest & mask;
    rest &= ~mask;
    return value >> first;
  }
  std::string leftOver(unsigned architecture) const {
    if (!rest) return {};
    return fmt::format("sets bit {}, which must be 0 here on sm_{}", std::countr_zero(rest),
                       architecture);
  }

private:
  uint64_t rest;
};

constexpr Type e2m1{Type::E2M1, 4}, f32{Type::F32, 32}, f16{Type::F16, 16};

bool isFp4(MmaKind kind) { return kind >= MmaKind::MxF4; }
bool isNarrow(MmaKind kind) { return kind == MmaKind::F8F6F4 || kind == MmaKind::MxF8F6F4; }

std::optional<Type> inputType(MmaKind kind, uint32_t code) {
  if (kind == MmaKind::F16 && code < 2) return code ? Type{Type::BF16, 16} : f16;
  if (kind == MmaKind::TF32 && code == 2) return Type{Type::TF32, 32};
  if (kind == MmaKind::I8 && code < 2) return Type{code ? Type::Signed : Type::Unsigned, 8};
  if (isNarrow(kind) && code < 2) return Type{code ? Type::E5M2 : Type::E4M3, 8};
  if ((isNarrow(kind) && code == 5) || (isFp4(kind) && code == 1)) return e2m1;
  return std::nullopt;
}

/// Each step returns the rule that is broken, or nothing.
class FormDecoder {
public:
  FormDecoder(uint32_t bits, const MmaSpelling &spelling)
      : fields(bits), spelling(spelling), kind(spelling.kind), rubin(spelling.architecture == 107) {
  }

  std::string run() {
    if (rubin && kind == MmaKind::F8F6F4) wide = fields.take(29);
    if (rubin && kind == MmaKind::MxF8F6F4) wide = fields.take(31);
    if (rubin && isFp4(kind)) wide = fields.take(3);
    for (const auto step :
         {&FormDecoder::takeInputs, &FormDecoder::takeShape,
          spelling.blockSize ? &FormDecoder::takeScales : &FormDecoder::takeResult})
      if (std::string rule = (this->*step)(); !rule.empty()) return rule;
    if (fields.take(2)) return unknown("asks for a sparse MMA");
    if (isFp4(kind) && spelling.architecture > 100 && fields.take(31))
      return unknown("asks for K = 96");
    return fields.leftOver(spelling.architecture);
  }

  MmaForm form;
  const char *faultName = "bad-operand";

private:
  std::string unknown(const std::string &what) {
    faultName = "unknown-instruction";
    return what + ", which the simulator does not know";
  }

  std::string takeInput(MmaForm::Input &input, char name, uint32_t code, unsigned index) {
    if (isNarrow(kind) && (code == 3 || code == 4)) return unknown("has 6-bit operands");
    const auto type = inputType(kind, code);
    if (!type) return fmt::format("gives {} the type {}, which this kind lacks", name, code);
    const bool padded = *type == e2m1 && !isFp4(kind) && !wide;
    input = {*type, padded ? 8U : type->bits, kind != MmaKind::I8 && fields.take(13 + index),
             fields.take(15 + index) != 0};
    if (*type == e2m1 && input.mnMajor) return fmt::format("makes a 4-bit {} MN-major", name);
    if (*type == e2m1 && wide && kind == MmaKind::F8F6F4)
      return "has the 64-byte K step with a 4-bit operand and no scales";
    return {};
  }

  std::string takeInputs() {
    std::string rule = takeInput(form.a, 'A', fields.take(7, 3), 0);
    if (rule.empty()) rule = takeInput(form.b, 'B', fields.take(10, isFp4(kind) ? 2 : 3), 1);
    if (!rule.empty()) return rule;
    // The version of the sparse format, which a dense MMA ignores.
    if (rubin && isFp4(kind)) fields.take(12);
    if (kind == MmaKind::F16 && form.a.type != form.b.type) return "mixes f16 and bf16";
    if (spelling.aInTensorMemory && form.a.mnMajor) return "makes A in tensor memory M-major";
    if (spelling.aInTensorMemory && form.a.type == e2m1 && !isFp4(kind))
      return unknown("has a 4-bit A in tensor memory under an 8-bit kind");
    return {};
  }

  std::string takeShape() {
    const uint32_t blocks = spelling.blocks;
    form.k = (isFp4(kind) ? 64 : isNarrow(kind) ? 32 : 256 / form.a.type.bits) << wide;
    form.n = fields.take(17, 6) * 8;
    form.m = spelling.blockSize ? fields.take(27, 2) * 128 : fields.take(24, 5) * 16;
    if (form.m != 128 * blocks) {
      if (form.m != 64 * blocks || wide)
        return fmt::format("has M = {}, which cta_group::{} lacks{}", form.m, blocks,
                           wide ? " at the 64-byte K step" : "");
      if (spelling.blockSize) return unknown("has block scales for a pair with M = 128");
    }
    const bool coarse =
        (form.b.mnMajor && form.b.type.bits == 8) || (spelling.aInTensorMemory && form.m > 64) ||
        (wide && kind == MmaKind::F8F6F4) || (kind == MmaKind::I8 && (blocks == 2 || form.n > 32));
    const uint32_t step = 8 * blocks * (coarse ? 2 : 1);
    if (form.n == 0 || form.n > 256 || form.n % step)
      return fmt::format("has N = {}, not a multiple of {} up to 256", form.n, step);
    return {};
  }

  std::string takeResult() {
    const uint32_t code = fields.take(4, 2);
    form.d = code == 2 ? Type{Type::Signed, 32} : code ? f32 : f16;
    form.saturates = kind == MmaKind::I8 && fields.take(3);
    const bool allowsHalf = kind == MmaKind::F8F6F4 || form.a.type == f16;
    if (kind == MmaKind::I8 ? code == 2 : code == 1 || (code == 0 && allowsHalf)) return {};
    return fmt::format("gives D the type {}, which does not go with its operands", code);
  }

  std::string takeScales() {
    form.d = f32;
    const uint32_t code = fields.take(23, rubin && isFp4(kind) ? 2 : 1);
    if (code > 1) return unknown("has ue5m3 scales");
    form.scale = {code ? Type::UE8M0 : Type::E4M3, 8};
    if (code == 0 && (kind != MmaKind::NvF4 || (spelling.blockSize != 16 && !rubin)))
      return "has ue4m3 scales, which this kind and block size lack";
    form.scalesOfASpread = rubin && fields.take(26);
    form.a.scaleId = fields.take(29, 2);
    form.b.scaleId = fields.take(4, 2);
    const uint32_t count = form.k / spelling.blockSize;
    for (const uint32_t id : {form.a.scaleId, form.b.scaleId})
      if (id % count)
        return fmt::format("has the scale ID {}, but each row takes {} scales", id, count);
    if (count > 4 && form.n % 64)
      return unknown(fmt::format("takes 8 scales for each of N = {} rows", form.n));
    return {};
  }

  Fields fields;
  const MmaSpelling &spelling;
  MmaKind kind;
  bool rubin, wide = false;
};

} // namespace

Result<MmaForm> MmaForm::decode(uint32_t bits, const MmaSpelling &spelling) {
  FormDecoder decoder(bits, spelling);
  const std::string rule = decoder.run();
  if (rule.empty()) return decoder.form;
  return Fault{decoder.faultName, fmt::format("instruction descriptor {:#010x} {}", bits, rule)};
}

Result<SharedMatrix> SharedMatrix::decode(uint64_t bits, unsigned architecture) {
  auto refuse = [&](const std::string &rule) {
    return Fault{"bad-operand", fmt::format("shared-memory descriptor {:#018x} {}", bits, rule)};
  };
  Fields fields(bits);
  const unsigned width = architecture == 107 ? 15 : 14;
  SharedMatrix matrix{fields.take(0, width) << 4, fields.take(16, width) << 4,
                      fields.take(32, 14) << 4, fields.take(49, 3)};
  if (fields.take(46, 3) != 1) return refuse("lacks the constant 1 in bits 46 to 48");
  const uint32_t code = fields.take(61, 3);
  matrix.span = std::array{16U, 128U, 128U, 0U, 64U, 0U, 32U, 0U}[code];
  matrix.atom = code == 1 ? 32 : 16;
  if (!matrix.span) return refuse(fmt::format("has the swizzle {}, which does not exist", code));
  if (const std::string rule = fields.leftOver(architecture); !rule.empty()) return refuse(rule);
  return matrix;
}

uint32_t SharedMatrix::kMajor(uint32_t row, uint32_t byte) const {
  const uint32_t along = span == 16 ? byte / 16 * leading + byte % 16 : byte;
  return swizzle(start + row / 8 * stride + row % 8 * span + along, span, phase, atom);
}

uint32_t SharedMatrix::mnMajor(uint32_t k, uint32_t byte) const {
  if (span == 16) return start + byte / 16 * stride + byte % 16 + k / 8 * leading + k % 8 * 16;
  const uint32_t depth = 128 / atom;
  return swizzle(start + byte / span * leading + byte % span + k / depth * stride +
                     k % depth * span,
                 span, phase, atom);
}

} // namespace tkc::sim
