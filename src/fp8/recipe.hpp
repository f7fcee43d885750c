// FP8 recipes as data: how each operand of a linear layer's matmuls is cast.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

#include "core/check.hpp"
#include "core/tensor_impl.hpp"
#include "fp8train/options.hpp"

namespace fp8train {

enum class ScaleDType : std::uint8_t {
  F32,
  E8M0,  ///< A power of two. Tensors hold it as F32.
};

struct OperandFormat {
  DType dtype = DType::E4M3;
  BlockShape block = kEntireTensor;  ///< Its columns run along the matmul's sum.
  ScaleDType scale = ScaleDType::F32;

  /// The layout of scales that the kernels have for it.
  constexpr Scaling scaling() const {
    if (block == kEntireTensor && scale == ScaleDType::F32) return Scaling::PerTensor;
    for (const Scaling blocks : {Scaling::Block, Scaling::Tile, Scaling::MxBlock}) {
      if (block == block_of(blocks) && scale == ScaleDType::E8M0) return blocks;
    }
    return Scaling::None;
  }
};

struct RecipeSpec {
  Recipe id;
  std::string_view name;  ///< In a config.
  OperandFormat input;
  OperandFormat weight;
  OperandFormat gradient;  ///< Of the output.
  bool delayed = false;    ///< The input's and the gradient's scales come from the amaxes of earlier steps.

  /// Blocks within rows serve only one of a weight's two matmuls. Such a weight is kept in the compute dtype, and each
  /// matmul casts it.
  constexpr bool casts_weights_on_use() const { return has_row_blocks(weight.scaling()); }
};

inline constexpr std::array kRecipes = {
    RecipeSpec{.id = Recipe::Current, .name = "current", .gradient = {DType::E5M2}},
    RecipeSpec{.id = Recipe::Delayed, .name = "delayed", .gradient = {DType::E5M2}, .delayed = true},
    RecipeSpec{.id = Recipe::Blockwise,
               .name = "blockwise",
               .input = {DType::E4M3, {1, 128}, ScaleDType::E8M0},
               .weight = {DType::E4M3, {128, 128}, ScaleDType::E8M0},
               .gradient = {DType::E4M3, {1, 128}, ScaleDType::E8M0}},
    RecipeSpec{.id = Recipe::Mxfp8,
               .name = "mxfp8",
               .input = {DType::E4M3, {1, 32}, ScaleDType::E8M0},
               .weight = {DType::E4M3, {1, 32}, ScaleDType::E8M0},
               .gradient = {DType::E4M3, {1, 32}, ScaleDType::E8M0}},
};

/// Whether op::Quantize, op::CastWeight and op::Matmul take the recipe's operands.
constexpr bool has_kernels(const RecipeSpec& recipe) {
  const Scaling weights = recipe.weight.scaling();
  const Scaling activations = weights == Scaling::Tile ? Scaling::Block : weights;
  return recipe.weight.dtype == DType::E4M3 &&
         (weights == Scaling::PerTensor || (has_blocks(weights) && !recipe.delayed)) &&
         recipe.input.scaling() == activations && recipe.gradient.scaling() == activations;
}
static_assert(std::ranges::all_of(kRecipes, has_kernels), "a new layout of scales needs a Scaling, and kernels for it");

/// The options' recipe, with their `format` applied.
inline RecipeSpec recipe_of(const Fp8Options& options) {
  const auto* const row = std::ranges::find(kRecipes, options.recipe, &RecipeSpec::id);
  if (row == kRecipes.end()) fail<InputError>("fp8.recipe: there is no recipe {}", static_cast<int>(options.recipe));
  RecipeSpec recipe = *row;
  if (options.format == Fp8Format::E4M3) recipe.gradient.dtype = DType::E4M3;
  return recipe;
}

}  // namespace fp8train
