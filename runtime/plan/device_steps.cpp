// The steps by which a call works with a GPU.
#include "../memory/frozen.hpp"
#include "call.hpp"

namespace jitfuse {

void Plan::Call::bind_device() {
    using Kind = Binding::Kind;
    std::vector<Binding> bindings;
    const size_t results_end = plan_.input_count_ + plan_.results_.size();
    for (size_t number = 0; number + 1 < bound_; ++number) {
        const auto [data, owner, origin] = buffers_[number];
        const Kind kind = number < plan_.input_count_ ? Kind::input : number < results_end ? Kind::result : Kind::constant;
        bindings.push_back({kind, data, owner ? 0 : sizeof(Number), as_array(owner), {}});
        if (PyObject* const found = kind == Kind::input ? Frozen::owner_of(owner) : nullptr) {
            Frozen& frozen = py::handle(found).cast<Frozen&>();
            bindings.back().lasting = {frozen.data(), frozen.size(), frozen.version(), &frozen.device_copy};
        }
    }
    bindings.push_back({Kind::arena, buffers_[bound_ - 1].data, plan_.arena_bytes_, nullptr, {}});
    device_ = plan_.device_->begin(slots_.lender);
    device_->bind(std::move(bindings));
}

void Plan::Call::operator()(const HandOverStep&) {
    take_gil();
    device_->step = next_ - 1;
    device_->hand_over();
}

void Plan::Call::operator()(const UsesStep& step) {
    release_gil();
    device_->step = next_ - 1;
    for (const auto& [place, most, use, late] : step.uses) {
        const size_t bytes = late ? std::min<size_t>(most, integer(*late)) : most;
        device_->use(spot(place), bytes, static_cast<Use>(use), step.on_device);
    }
}

void Plan::Call::operator()(const DeviceStep& step) {
    Scratch<Spot, 64> operands(step.args.size());
    std::transform(step.args.begin(), step.args.end(), operands.data(), [&](Place place) { return spot(place); });
    device_->step = next_ - 1;
    device_->run(step.step, operands.data());
}

void Plan::Call::operator()(const ExposureStep& step) { integer(step.address) = device_->expose(spot(step.memory)); }

}  // namespace jitfuse
