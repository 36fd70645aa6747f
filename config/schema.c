#include "config/schema.h"

#include "common/cleanup.h"
#include "common/memory.h"
#include "config/typing.h"

#include <stdio.h>

const struct key *key_find(const struct key *keys, const char *name)
{
    for (; keys->name; keys++)
        if (same_word(name, keys->name) || (keys->alias && same_word(name, keys->alias)))
            return keys;
    return NULL;
}

struct expectation key_expects(const struct key *key)
{
    struct expectation out;

    if (key->type->expect)
        return key->type->expect(key);
    snprintf(out.text, sizeof out.text, "%s", key->type->expects);
    return out;
}

/* With no preset, a zeroed field means that the key was not given. */
static bool is_left_out(const struct key *key, const char *field)
{
    for (size_t i = 0; i < key->type->size; i++)
        if (field[i])
            return false;
    return key->type->size && !key->preset;
}

int keys_check(const struct key *keys, const void *spec, const char *prefix, struct error *err)
{
    for (const struct key *key = keys; key->name; key++) {
        const char *field = (const char *)spec + key->offset;

        if (key->type == &section_type) {
            CLEANUP(free_pointer) char *inner = xasprintf("%s%s.", prefix, key->name);
            if (keys_check(key->keys, field, inner, err) < 0)
                return error_result(err);
        } else if (key->type->allows && !is_left_out(key, field) &&
                   !key->type->allows(key, field)) {
            return error_set(err, EINVAL, "%s%s is not valid; use %s", prefix, key->name,
                             key_expects(key).text);
        }
    }
    return 0;
}
