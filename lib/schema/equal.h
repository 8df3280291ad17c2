/* Equality as JSON Schema has it: numbers by value, and objects in any order. All in linear time. */
#pragma once

#include "lib/record/node.h"

bool node_equal(const struct node *a, const struct node *b);

enum repeat_result { REPEAT_NONE, REPEAT_FOUND, REPEAT_NO_MEMORY };

/* Finds the first item that equals an earlier one, and gives its index. */
enum repeat_result array_find_repeat(const struct node *array, size_t *index);
