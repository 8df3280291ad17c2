/* Disk space that a log holds in a file, so that its drain can work after something else has filled the
 * disk. Threads: any; calls block. */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

/* Start from {.folder = ...}. */
struct reserve {
    const char *folder;
    pthread_mutex_t mutex;
    uint64_t bytes;
};

/* What the folder's disk has free, or UINT64_MAX if it does not say. */
uint64_t disk_room(const char *folder);

/* Holds at least that much, as far as the disk has it. */
void reserve_keep(struct reserve *reserve, uint64_t bytes);

/* Gives the space back if the disk has less than that free. False if that changes nothing. */
bool reserve_spend(struct reserve *reserve, uint64_t bytes);
