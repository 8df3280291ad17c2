#include "lib/record/node.h"

#include "lib/base/encode.h"

bool pointer_is_valid(struct slice pointer)
{
    for (size_t i = 0; i < pointer.len; i++)
        if (pointer.ptr[i] == '~' &&
            (i + 1 == pointer.len || (pointer.ptr[i + 1] != '0' && pointer.ptr[i + 1] != '1')))
            return false;
    return pointer.len == 0 || pointer.ptr[0] == '/';
}

bool pointer_next_step(struct slice *pointer, struct slice *step)
{
    if (!pointer->len)
        return false;
    const char *slash = memchr(pointer->ptr + 1, '/', pointer->len - 1);
    size_t length = slash ? (size_t)(slash - pointer->ptr) : pointer->len;
    *step = (struct slice){pointer->ptr + 1, length - 1};
    *pointer = slice_after(*pointer, length);
    return true;
}

bool pointer_step_is_key(struct slice step, struct slice key)
{
    size_t matched = 0;
    for (size_t i = 0; i < step.len; i++, matched++) {
        char c = step.ptr[i];
        if (c == '~')
            c = step.ptr[++i] == '0' ? '~' : '/';
        if (matched == key.len || key.ptr[matched] != c)
            return false;
    }
    return matched == key.len;
}

int64_t pointer_step_index(struct slice step)
{
    int64_t index = 0;
    bool plain = slice_to_int(step, &index) && step.ptr[0] != '-' && (step.ptr[0] != '0' || step.len == 1);
    return plain ? index : -1;
}

static const struct node *child_at(const struct node *parent, struct slice step)
{
    int64_t index = parent->type == NODE_ARRAY ? pointer_step_index(step) : -1;
    NODE_EACH_CHILD (child, parent)
        if (parent->type == NODE_ARRAY ? index-- == 0 : pointer_step_is_key(step, node_key(child)))
            return child;
    return NULL;
}

const struct node *node_at(const struct node *root, struct slice pointer)
{
    if (!pointer_is_valid(pointer))
        return NULL;
    for (struct slice step; root && pointer_next_step(&pointer, &step);)
        root = child_at(root, step);
    return root;
}

void pointer_add_key(struct buf *pointer, struct slice key)
{
    buf_add_char(pointer, '/');
    for (size_t i = 0; i < key.len; i++) {
        if (key.ptr[i] == '~' || key.ptr[i] == '/')
            buf_add_text(pointer, key.ptr[i] == '~' ? "~0" : "~1");
        else
            buf_add_char(pointer, key.ptr[i]);
    }
}

void node_write(struct buf *out, const struct node *node)
{
    if (node->type == NODE_STRING) {
        json_quote(out, node_text(node));
        return;
    }
    if (node->type != NODE_ARRAY && node->type != NODE_OBJECT) {
        buf_add(out, node_text(node));
        return;
    }
    buf_add_char(out, node->type == NODE_OBJECT ? '{' : '[');
    NODE_EACH_CHILD (child, node) {
        if (node->type == NODE_OBJECT)
            json_add_key(out, node_key(child));
        else if (child != node + 1)
            buf_add_char(out, ',');
        node_write(out, child);
    }
    buf_add_char(out, node->type == NODE_OBJECT ? '}' : ']');
}
