#include "lib/record/simd.h"

#include <simdjson.h>

struct indexer {
    std::unique_ptr<simdjson::internal::dom_parser_implementation> stage;
};

static thread_local std::unique_ptr<indexer> spare;

indexer *indexer_take(void)
{
    if (spare)
        return spare.release();
    std::unique_ptr<indexer> made(new (std::nothrow) indexer);
    if (!made || simdjson::get_active_implementation()->create_dom_parser_implementation(
                     SIMD_WINDOW_BYTES + 1, 1, made->stage))
        return nullptr;
    return made.release();
}

void indexer_give_back(indexer *indexer)
{
    if (indexer)
        spare.reset(indexer);
}

const uint32_t *indexer_run(indexer *indexer, const char *text, size_t length, size_t *count)
{
    auto &stage = *indexer->stage;
    if (stage.stage1(reinterpret_cast<const uint8_t *>(text), length, simdjson::stage1_mode::regular))
        return nullptr;
    *count = stage.n_structural_indexes;
    stage.structural_indexes[*count] = static_cast<uint32_t>(length);
    return stage.structural_indexes.get();
}

size_t simd_minify(const char *json, size_t length, char *out)
{
    size_t written = 0;
    return simdjson::minify(json, length, out, written) ? 0 : written;
}
