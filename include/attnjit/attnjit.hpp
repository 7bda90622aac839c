// The whole public API.
#pragma once

#include "attnjit/backward.hpp"
#include "attnjit/cache.hpp"
#include "attnjit/config.hpp"
#include "attnjit/device.hpp"
#include "attnjit/dtype.hpp"
#include "attnjit/error.hpp"
#include "attnjit/extras.hpp"
#include "attnjit/forward.hpp"
#include "attnjit/generate.hpp"
#include "attnjit/target.hpp"
#include "attnjit/tensor.hpp"
#include "attnjit/version.hpp"
