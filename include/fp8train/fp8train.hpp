// The whole public API. What is in a namespace other than fp8train and fp8train::init, or is marked "for the library's
// own use", is no part of it and may change in any version.
#pragma once

#include "fp8train/config.hpp"
#include "fp8train/custom.hpp"
#include "fp8train/engine.hpp"
#include "fp8train/error.hpp"
#include "fp8train/language_model.hpp"
#include "fp8train/layers.hpp"
#include "fp8train/math.hpp"
#include "fp8train/mnist.hpp"
#include "fp8train/sampler.hpp"
#include "fp8train/standalone.hpp"
#include "fp8train/train.hpp"
