#include "lib/schema/equal.h"

#include "lib/base/alloc.h"
#include "lib/schema/decimal.h"

enum { FEW_CHILDREN = 8, STACK_SLOTS = 512 };

/* An entry of a hash table over one node's children. */
struct slot {
    uint32_t hash;
    uint32_t offset; /* of the child from its parent; 0 marks a free slot */
};

static size_t slots_for(const struct node *parent)
{
    size_t count = 16;
    while (count < 2 * (size_t)parent->length)
        count *= 2;
    return count;
}

static uint64_t hash_pair(uint64_t a, uint64_t b)
{
    const uint64_t pair[] = {a, b};
    return slice_hash((struct slice){(const char *)pair, sizeof pair});
}

static uint64_t hash_number(struct slice text)
{
    struct decimal value = decimal_read(text);
    uint64_t hash = hash_pair(value.head, (uint64_t)(value.magnitude * 2 + (value.sign < 0)));
    for (size_t i = 0; value.count > DECIMAL_HEAD_DIGITS && i < value.digits.len; i++)
        if (value.digits.ptr[i] != '.')
            hash = hash_pair(hash, (uint64_t)value.digits.ptr[i]);
    return hash;
}

static uint64_t hash_node(const struct node *node)
{
    uint64_t hash = node->type;
    switch (node->type) {
    case NODE_NUMBER:
        return hash_number(node_text(node));
    case NODE_ARRAY:
        NODE_EACH_CHILD (item, node)
            hash = hash_pair(hash, hash_node(item));
        return hash;
    case NODE_OBJECT:
        NODE_EACH_CHILD (member, node)
            hash += hash_pair(slice_hash(node_key(member)), hash_node(member));
        return hash;
    default:
        return hash + slice_hash(node_text(node));
    }
}

/* The slot of that key, or the free one where it belongs. */
static struct slot *slot_of_key(struct slot *slots, size_t count, const struct node *object, struct slice key)
{
    size_t at = slice_hash(key) & (count - 1);
    while (slots[at].offset && !slice_equal(node_key(object + slots[at].offset), key))
        at = (at + 1) & (count - 1);
    return &slots[at];
}

static bool members_equal_in_any_order(const struct node *a, const struct node *from, const struct node *b)
{
    size_t count = slots_for(b);
    SCOPED(heap_release)
    struct slot *slots = b->length > 4 * FEW_CHILDREN ? calloc(count, sizeof *slots) : NULL;
    if (slots) {
        NODE_EACH_CHILD (member, b)
            slot_of_key(slots, count, b, node_key(member))->offset = (uint32_t)(member - b);
    }
    for (const struct node *member = from; member < a + a->span; member += member->span) {
        struct slice key = node_key(member);
        const struct node *twin = slots ? b + slot_of_key(slots, count, b, key)->offset : node_member(b, key);
        if (!twin || twin == b || !node_equal(member, twin))
            return false;
    }
    return true;
}

static bool children_equal(const struct node *a, const struct node *b)
{
    const struct node *twin = b + 1;
    NODE_EACH_CHILD (child, a) {
        if (a->type == NODE_OBJECT && !slice_equal(node_key(child), node_key(twin)))
            return members_equal_in_any_order(a, child, b);
        if (!node_equal(child, twin))
            return false;
        twin += twin->span;
    }
    return true;
}

bool node_equal(const struct node *a, const struct node *b)
{
    if (a->type != b->type || a->span != b->span)
        return false;
    if (a->type == NODE_ARRAY || a->type == NODE_OBJECT)
        return a->length == b->length && children_equal(a, b);
    if (a->type != NODE_NUMBER)
        return slice_equal(node_text(a), node_text(b));
    struct decimal left = decimal_read(node_text(a)), right = decimal_read(node_text(b));
    return decimal_compare(&left, &right) == 0;
}

static enum repeat_result find_repeat_by_pairs(const struct node *array, size_t *index)
{
    NODE_EACH_CHILD (item, array) {
        for (const struct node *earlier = array + 1; earlier < item; earlier += earlier->span)
            if (node_equal(earlier, item))
                return REPEAT_FOUND;
        ++*index;
    }
    return REPEAT_NONE;
}

static enum repeat_result find_repeat_by_hash(const struct node *array, struct slot *slots, size_t count,
                                              size_t *index)
{
    NODE_EACH_CHILD (item, array) {
        uint32_t hash = (uint32_t)hash_node(item);
        size_t at = hash & (count - 1);
        for (; slots[at].offset; at = (at + 1) & (count - 1))
            if (slots[at].hash == hash && node_equal(array + slots[at].offset, item))
                return REPEAT_FOUND;
        slots[at] = (struct slot){hash, (uint32_t)(item - array)};
        ++*index;
    }
    return REPEAT_NONE;
}

enum repeat_result array_find_repeat(const struct node *array, size_t *index)
{
    *index = 0;
    if (array->length <= FEW_CHILDREN)
        return find_repeat_by_pairs(array, index);
    size_t count = slots_for(array);
    if (count <= STACK_SLOTS) {
        struct slot slots[STACK_SLOTS];
        return find_repeat_by_hash(array, memset(slots, 0, count * sizeof *slots), count, index);
    }
    SCOPED(heap_release) struct slot *slots = calloc(count, sizeof *slots);
    return slots ? find_repeat_by_hash(array, slots, count, index) : REPEAT_NO_MEMORY;
}
