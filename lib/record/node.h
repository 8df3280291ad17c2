/* A parsed JSON value as a flat run of nodes: each is followed by its descendants, in document order. */
#pragma once

#include "lib/base/slice.h"

enum node_type { NODE_NULL, NODE_BOOLEAN, NODE_NUMBER, NODE_STRING, NODE_ARRAY, NODE_OBJECT };

struct node {
    const char *text; /* a string, unescaped; a number, boolean or null, spelled as sent */
    const char *key;  /* of an object's member, unescaped */
    uint32_t length;  /* of `text`; for an array or object, how many children it has */
    uint32_t key_length;
    uint32_t span; /* this node and its descendants: node + span is its next sibling */
    uint8_t type;  /* enum node_type */
};

#define NODE_EACH_CHILD(child, parent) \
    for (const struct node *child = (parent) + 1; child < (parent) + (parent)->span; child += child->span)

static inline struct slice node_text(const struct node *node)
{
    return (struct slice){node->text, node->length};
}

static inline struct slice node_key(const struct node *node)
{
    return (struct slice){node->key, node->key_length};
}

static inline bool node_is_true(const struct node *node)
{
    return node->type == NODE_BOOLEAN && node->text[0] == 't';
}

/* NULL if `object` is NULL, is no object, or has no such member. */
static inline const struct node *node_member(const struct node *object, struct slice key)
{
    if (object && object->type == NODE_OBJECT) {
        NODE_EACH_CHILD (member, object)
            if (slice_equal(node_key(member), key))
                return member;
    }
    return NULL;
}

/* Follows an RFC 6901 JSON Pointer. NULL if it leads nowhere. */
const struct node *node_at(const struct node *root, struct slice pointer);

bool pointer_is_valid(struct slice pointer);

/* For walking a valid pointer. A step is still escaped; its index is -1 if it names no item of an array. */
bool pointer_next_step(struct slice *pointer, struct slice *step);
bool pointer_step_is_key(struct slice step, struct slice key);
int64_t pointer_step_index(struct slice step);

struct buf;

/* Appends "/" and the key, escaped for a pointer. */
void pointer_add_key(struct buf *pointer, struct slice key);

/* Appends compact JSON. Numbers keep their spelling; strings are escaped afresh. */
void node_write(struct buf *out, const struct node *node);
