// How one tensor gets from global memory into the stages of a ring, in a specialised kernel.
//
// A producer warp moves the bytes. If wgmma can't take them as they are, they land in a second ring, from which a
// warpgroup of helpers converts them.
#pragma once

#include "attention/addressing/tensors.hpp"
#include "tile/pipeline/ring.hpp"

namespace attnjit::attention {

struct Route {
  enum class Transport : std::uint8_t {
    /// TMA loads a tile in a few large boxes.
    boxes,
    /// TMA loads each `page_granule` rows from their own page, or from their own entry of a list.
    granules,
    /// The warp copies each row by itself, which works wherever the rows lie.
    gather,
  };
  enum class Conversion : std::uint8_t { none, widen, transpose };

  /// Finds the route of q, k or v.
  Route(const Variant& variant, const Tiling& tiling, TensorId tensor);

  bool converts() const { return conversion != Conversion::none; }
  bool is_direct() const { return transport == Transport::boxes && !converts(); }
  /// These two give the writers of the ring that the producers fill, and of the ring that the consumers read.
  tile::Ring::Writers producers() const { return {warps, transport == Transport::gather, cluster > 1}; }
  tile::Ring::Writers writers() const { return converts() ? ir::warps_per_warpgroup : producers(); }

  TensorId tensor;
  Transport transport = Transport::boxes;
  Conversion conversion = Conversion::none;
  /// The number of producers, each of which moves its own rows of a tile.
  int warps = 1;
  /// The number of thread blocks that each load their own rows of a tile for all of them.
  int cluster = 1;
};

class Loader {
 public:
  /// The declaration of the ring in which a tensor lands before it is converted.
  struct Landing {
    tile::SharedTile::Buffer tiles;
    tile::Ring::Barriers barriers;
  };

  /// Something more that TMA loads along with a tile, for the same barrier.
  struct Companion {
    int bytes = 0;
    std::function<void(const Value& stage, const ir::SharedAddress& full)> start = [](auto&&...) {};
  };

  /// The consumers read `stages` through `ring`. A route that converts must have a landing.
  Loader(const KernelContext& context, const Route& route, const tile::SharedTile& stages, const tile::Ring& ring,
         const std::optional<Landing>& landing);

  /// The state of the warp that moves the bytes.
  class Producer {
   public:
    /// `index` says which of the route's producers this warp is.
    explicit Producer(const Loader& loader, const Value& index = 0);

    /// Fills the next stage with a head's rows from `first_row` on. Those from `needed_rows` on may be left out.
    using Load = std::function<void(const Value& first_row, const Value& needed_rows, const Companion&)>;
    /// Does the arithmetic that all tiles of one head share, and returns the way to load each.
    /// Where `read_once` is true, TMA marks the rows to leave L2 first.
    Load open(const Head& head, const Value& first_column, const Value& read_once = false) const;

   private:
    Load open_boxes(const Head& head, const Value& first_column, const Value& read_once) const;
    Load open_granules(const Head& head, const Value& first_column, const Value& read_once) const;
    Load open_gather(const Head& head, const Value& first_column) const;

    const Loader& loader_;
    ir::Builder& builder_;
    Value index_;
    tile::RingWriter writer_;
  };

  /// Returns a function that has the helpers convert the next stage, or that does nothing if the route doesn't convert.
  ir::Body converter(const tile::Team& helpers) const;

  Route route;

 private:
  KernelContext context_;
  tile::SharedTile stages_;
  tile::Ring ring_;
  /// The stages that the producer fills and their ring. They are the consumers' own unless the route converts.
  tile::SharedTile first_stages_;
  tile::Ring first_ring_;
};

}  // namespace attnjit::attention
