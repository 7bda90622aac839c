// The whole public API.
#pragma once

#include "attnjit/backward.hpp"
#include "attnjit/block_mask.hpp"
#include "attnjit/cache.hpp"
#include "attnjit/config.hpp"
#include "attnjit/device.hpp"
#include "attnjit/dtype.hpp"
#include "attnjit/error.hpp"
#include "attnjit/expression.hpp"
#include "attnjit/extras.hpp"
#include "attnjit/forward.hpp"
#include "attnjit/generate.hpp"
#include "attnjit/host_function.hpp"
#include "attnjit/target.hpp"
#include "attnjit/tensor.hpp"
#include "attnjit/version.hpp"
