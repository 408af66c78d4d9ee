#include "call.hpp"

#include <algorithm>
#include <deque>
#include <unordered_map>

#include "copies.hpp"
#include "foreign/loans.hpp"

namespace jitfuse::cuda {

namespace {

using foreign::Loans;
using Kind = Binding::Kind;

constexpr size_t vector_bytes = 16, block_alignment = 256;

// The copy of frozen memory or of a constant.
struct Copy {
    Twin twin;
    uint64_t version;
    std::mutex filling;
};

bool is_dense(PyArrayObject* array) {
    const auto [low, high] = span(array);
    return low == PyArray_BYTES(array) && high - low == PyArray_NBYTES(array);
}

class Call : public DeviceCall {
public:
    Call(PlanOnDevice& plan, Loans* loans) : plan_(plan), loans_(loans), queue_(plan.graphs) {
        if (loans_) loans_->running = this;
    }

    ~Call() override {
        if (loans_) loans_->running = nullptr;
    }

    void bind(std::vector<Binding> bindings) override {
        for (Binding& binding : bindings) {
            Buffer& buffer = buffers_.emplace_back(Buffer{binding, {binding.data, binding.data + binding.bytes}});
            if (binding.array && PyArray_SIZE(binding.array)) buffer.span = span(binding.array);
            if (binding.kind == Kind::constant) {
                binding.lasting = {const_cast<char*>(buffer.span.first), buffer.bytes(), 0, &plan_.constants[buffers_.size()]};
            }
            if (binding.lasting) buffer.copy = copy_of(*binding.lasting);
        }
        wants_results_ = loans_ && !loans_->is_home();
        for (Buffer& buffer : buffers_) {
            const bool is_wanted = wants_results_ && buffer.binding.kind == Kind::result && buffer.bytes();
            buffer.reserved = is_wanted ? loans_->reserve(buffer.binding.array) : 0;
        }
    }

    void use(Spot spot, size_t bytes, Use use, bool on_device) override {
        Buffer& buffer = buffers_[spot.buffer];
        if (!buffer.bytes()) return;
        if (buffer.binding.kind != Kind::input && buffer.binding.kind != Kind::constant) {
            bytes = std::min<size_t>(bytes, buffer.span.second - spot.address);
        } else if (buffer.copy && !on_device) {
            return;
        }
        Sides& sides = sides_of(spot);
        if (use == Use::discard) return void(sides = {});
        if (use == Use::overwrite && buffer.binding.kind == Kind::input && buffer.twin->bytes != buffer.bytes()) use = Use::update;
        if (use != Use::overwrite && !(on_device ? sides.device : sides.host)) transfer(spot, bytes, on_device);
        if (!on_device && buffer.twin) buffer.twin->has_pages = true;
        if (use == Use::read) return;
        if (on_device && buffer.binding.kind == Kind::input && buffer.own && !buffer.lender) before_writing(buffer, use != Use::update);
        sides = {!on_device, on_device};
        buffer.is_written = true;
    }

    void run(const void* address, const Spot* operands) override {
        const Step& launched = *static_cast<const Step*>(address);
        words_.clear();
        for (const auto& [kind, bytes] : launched.parameters) {
            const Spot spot = *operands++;
            const bool is_value = kind == Parameter::Kind::size || (kind == Parameter::Kind::scalar && is_on_host(spot));
            uint64_t value = 0;
            if (is_value) std::memcpy(&value, spot.address, bytes);
            if (kind != Parameter::Kind::size) words_.push_back(is_value ? 0 : on_device(spot));
            if (kind != Parameter::Kind::array) words_.push_back(value);
        }
        queue_.add(launched, words_);
    }

    uint64_t expose(Spot spot) override {
        queue_.flush();
        return on_device(spot);
    }

    void move(Spot to, Spot from, size_t bytes, bool swaps) override {
        if (!sides_of(from).device || (swaps && !sides_of(to).device)) {
            use(from, bytes, swaps ? Use::update : Use::read, false);
            use(to, bytes, swaps ? Use::update : Use::overwrite, false);
            if (swaps) std::swap_ranges(to.address, to.address + bytes, from.address);
            else std::copy_n(from.address, bytes, to.address);
            return;
        }
        const std::unique_ptr<Block> spare = swaps ? std::make_unique<Block>(bytes) : nullptr;
        if (swaps) copy_on_device(spare->address(), on_device(to), bytes);
        copy_on_device(on_device(to), on_device(from), bytes);
        if (swaps) copy_on_device(on_device(from), spare->address(), bytes);
        sides_of(to) = {false, true};
        if (swaps) sides_of(from) = {false, true};
    }

    void end_turn() override { queue_.end_turn(); }

    void wait() override {
        queue_.flush();
        JITFUSE_CUDA(cuStreamSynchronize, main_stream);
    }

    void hand_over() override {
        write_back();
        if (loans_) loans_->bring_home();
        wants_results_ = false;
        for (Buffer& buffer : buffers_) {
            if (buffer.binding.kind != Kind::input || buffer.copy) continue;
            if (buffer.twin && buffer.twin == buffer.own) *buffer.twin = {buffer.twin->host, buffer.twin->bytes, 0, {}, {true, false}};
            buffer.twin = buffer.lender = buffer.own = nullptr;
            buffer.is_written = false;
        }
    }

    void finish(bool is_complete) override {
        write_back();
        wants_results_ &= is_complete;
        for (uint32_t number = 0; number < buffers_.size(); ++number) {
            const Buffer& buffer = buffers_[number];
            if (buffer.binding.kind != Kind::result || is_kept(buffer)) continue;
            use({number, buffer.binding.data}, buffer.bytes(), Use::read, false);
        }
    }

    void keep_results() override {
        for (const Buffer& buffer : buffers_) {
            if (buffer.binding.kind == Kind::result && is_kept(buffer)) loans_->keep(buffer.binding.array);
        }
        plan_.last_transfers.swap(transfers_);
    }

private:
    struct Buffer {
        Binding binding;
        Span span;
        std::shared_ptr<Copy> copy = nullptr;
        Twin* twin = nullptr;    // once it is used
        Twin* own = nullptr;     // the same, if this call has made it
        Twin* lender = nullptr;  // the twin of which that is an aligned copy
        Address reserved = 0;    // for a result, by the caller's library
        bool is_written = false;

        size_t bytes() const { return span.second - span.first; }
    };

    static std::shared_ptr<Copy> copy_of(const Lasting& lasting) {
        auto copy = std::static_pointer_cast<Copy>(*lasting.copy);
        if (copy && copy->version == lasting.version) return copy;
        *lasting.copy = copy = std::make_shared<Copy>();
        copy->twin = {lasting.start, lasting.bytes, 0, {}, {true, false}};
        copy->version = lasting.version;
        return copy;
    }

    bool is_kept(const Buffer& result) const {
        return wants_results_ && result.reserved && result.twin && result.twin->sides.device;
    }

    bool is_on_host(Spot spot) { return buffers_[spot.buffer].copy || sides_of(spot).host; }

    Sides& sides_of(Spot spot) {
        Buffer& buffer = buffers_[spot.buffer];
        return buffer.binding.kind == Kind::arena ? temporaries_[spot.address] : twin_of(buffer).sides;
    }

    Twin& new_twin(Buffer& buffer, Span memory, Sides sides) {
        twins_.push_back({const_cast<char*>(memory.first), static_cast<size_t>(memory.second - memory.first), buffer.reserved, {}, sides});
        return *(buffer.twin = buffer.own = &twins_.back());
    }

    Twin& twin_of(Buffer& buffer) {
        if (buffer.twin) return *buffer.twin;
        const Kind kind = buffer.binding.kind;
        if (kind == Kind::result || kind == Kind::arena) return new_twin(buffer, buffer.span, {});
        if (buffer.copy) return borrow(buffer, filled(*buffer.copy));
        if (Twin* const lent = loans_ ? loans_->twin_at(buffer.span.first) : nullptr) return borrow(buffer, *lent);
        return plan_.inputs_overlap ? shared_twin(buffer) : new_twin(buffer, buffer.span, {true, false});
    }

    Twin& filled(Copy& copy) {
        const std::lock_guard lock(copy.filling);
        if (!copy.twin.sides.device) upload(copy.twin, copy.twin.host, copy.twin.bytes);
        copy.twin.sides.device = true;
        return copy.twin;
    }

    Twin& borrow(Buffer& buffer, Twin& lender) {
        const Address first = lender.device + (buffer.binding.data - lender.host);
        const bool is_wanted_aligned = !plan_.inputs_overlap && is_dense(buffer.binding.array);
        if (!is_wanted_aligned || first % vector_bytes == 0) return *(buffer.twin = &lender);
        if (!lender.sides.device) upload(lender, lender.host, lender.bytes);
        lender.sides.device = true;
        Twin& aligned = new_twin(buffer, buffer.span, lender.sides);
        copy_on_device(allocated(aligned), first, aligned.bytes);
        buffer.lender = &lender;
        return aligned;
    }

    // Gives one twin to all the inputs that are linked to this one by overlaps.
    Twin& shared_twin(Buffer& buffer) {
        std::vector<Buffer*> linked{&buffer};
        Span whole = buffer.span;
        for (size_t known = 0; known != linked.size();) {
            known = linked.size();
            for (Buffer& other : buffers_) {
                const bool meets = other.span.first < whole.second && whole.first < other.span.second;
                if (!meets || other.binding.kind != Kind::input || std::count(linked.begin(), linked.end(), &other)) continue;
                linked.push_back(&other);
                whole = {std::min(whole.first, other.span.first), std::max(whole.second, other.span.second)};
            }
        }
        Twin& twin = new_twin(buffer, whole, {true, false});
        for (Buffer* each : linked) each->twin = each->own = &twin;
        const size_t offset = reinterpret_cast<uintptr_t>(twin.host) % block_alignment;
        twin.block = std::make_shared<Block>(offset + twin.bytes);
        twin.device = twin.block->address() + offset;
        return twin;
    }

    static Address allocated(Twin& twin) {
        if (!twin.device) twin.device = (twin.block = std::make_shared<Block>(twin.bytes))->address();
        return twin.device;
    }

    Address on_device(Spot spot) {
        Buffer& buffer = buffers_[spot.buffer];
        if (!buffer.bytes()) return nowhere();
        Twin& twin = twin_of(buffer);
        return allocated(twin) + (spot.address - twin.host);
    }

    // Stands for an empty array, from which a kernel may still load an item that it does not use.
    Address nowhere() {
        if (!nowhere_) nowhere_ = std::make_unique<Block>(block_alignment);
        return nowhere_->address();
    }

    void note(size_t bytes, bool to_device) {
        Traffic& traffic = transfers_[{step, to_device}];
        ++traffic.count;
        traffic.bytes += bytes;
    }

    void upload(Twin& twin, const char* first, size_t bytes) {
        const Address to = allocated(twin) + (first - twin.host);
        queue_.flush();
        upload_bytes(to, first, bytes);
        note(bytes, true);
    }

    void download(void* to, Twin& twin, const char* first, size_t bytes) {
        queue_.flush();
        download_bytes(to, allocated(twin) + (first - twin.host), bytes);
        note(bytes, false);
    }

    void copy_on_device(Address to, Address from, size_t bytes) {
        queue_.flush();
        JITFUSE_CUDA(cuMemcpyDtoDAsync_v2, to, from, bytes, main_stream);
    }

    // Other threads or processes may own the items of the caller's that a plan does not write, so before it writes to
    // only some, their old contents are kept.
    void before_writing(Buffer& buffer, bool is_whole) {
        Twin& twin = *buffer.twin;
        if (is_whole && twin.bytes == buffer.bytes() && is_dense(buffer.binding.array)) {
            originals_[&twin] = nullptr;
            return;
        }
        if (originals_.count(&twin)) return;
        auto original = std::make_unique<Block>(twin.bytes);
        copy_on_device(original->address(), allocated(twin), twin.bytes);
        originals_[&twin] = std::move(original);
    }

    void download_written(const Buffer& buffer) {
        Twin& twin = *buffer.twin;
        queue_.flush();
        if (const Block* const original = originals_[&twin].get()) {
            const bool is_regular = twin.bytes == buffer.bytes() && !plan_.inputs_overlap;
            download_changes(twin.host, twin.device, original->address(), twin.bytes, is_regular ? PyArray_ITEMSIZE(buffer.binding.array) : 1);
            note(2 * twin.bytes, false);
        } else {
            download(twin.host, twin, twin.host, twin.bytes);
        }
        originals_.erase(&twin);
    }

    void transfer(Spot spot, size_t bytes, bool to_device) {
        Buffer& buffer = buffers_[spot.buffer];
        Twin& twin = twin_of(buffer);
        const bool is_input = buffer.binding.kind == Kind::input;
        char* const first = is_input ? twin.host : spot.address;
        if (is_input) bytes = twin.bytes;
        if (to_device) upload(twin, first, bytes);
        else if (is_input && buffer.own && !buffer.lender) download_written(buffer);
        else download(first, twin, first, bytes);
        sides_of(spot) = {};
    }

    // Leaves what the plan has written to its inputs on the side where the caller keeps each.
    void write_back() {
        queue_.flush();
        for (uint32_t number = 0; number < buffers_.size(); ++number) {
            const Buffer& buffer = buffers_[number];
            if (buffer.binding.kind != Kind::input || !buffer.is_written) continue;
            Twin* const lender = buffer.lender;
            use({number, buffer.binding.data}, 0, Use::read, lender || !buffer.own);
            if (!lender) continue;
            copy_on_device(lender->device + (buffer.twin->host - lender->host), buffer.twin->device, buffer.twin->bytes);
            lender->sides = {false, true};
        }
    }

    const InContext context_;
    PlanOnDevice& plan_;
    Loans* const loans_;
    bool wants_results_ = false;
    std::vector<Buffer> buffers_;
    std::deque<Twin> twins_;
    std::unordered_map<const char*, Sides> temporaries_;  // by where each starts in the arena
    std::unordered_map<Twin*, std::unique_ptr<Block>> originals_;  // null once every item has been written
    std::unique_ptr<Block> nowhere_;
    std::vector<uint64_t> words_;
    Transfers transfers_;
    Queue queue_;
};

}  // namespace

std::unique_ptr<DeviceCall> PlanOnDevice::begin(Lender* lender) { return std::make_unique<Call>(*this, static_cast<Loans*>(lender)); }

}  // namespace jitfuse::cuda
