// The words by which tuning files and bundles know a request.
#pragma once

#include <string>
#include <vector>

#include "call/request.hpp"

namespace attnjit::detail {

/// Returns a name that tells the request from all others that differ in more than their schedule. Users' files hold
/// these names, so they can never change, nor can `describe_features`. A new feature adds a word only when it is on.
std::string stored_name(const Request& request);
/// Returns the requests whose plans and tunings can serve this one, from itself to the least precise. A file that was
/// stored before a class of calls was divided has one entry for all its parts.
std::vector<Request> serving_requests(Request request);
/// Returns the variant's features as words, each after a space, such as " causal softcap bias=f32".
std::string describe_features(const attention::Variant& variant);

}  // namespace attnjit::detail
