#include "watch/bundle/aliases.h"

#include "common/paths.h"
#include "model/hosts.h"

#define MAPPED_BYTES 12

struct aliases {
    GHashTable *hosts;
    GHashTable *paths;
    GHashTable *addresses;
    GHashTable *texts;
    GRegex *things;
    GRegex *code;
    uint8_t first_bytes[256]; /* of IPv4 addresses; 0: not yet given */
    guint first_bytes_given;
    guint host_count;
    char *secret;
};

static GHashTable *new_table(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
}

static bool is_address(const char *text)
{
    struct in6_addr address;
    return inet_pton(AF_INET, text, &address) == 1 || inet_pton(AF_INET6, text, &address) == 1;
}

static const char *learn_host(struct aliases *aliases, const char *name)
{
    g_autofree char *folded = g_ascii_strdown(name ? name : "", -1);
    if (!folded[0] || is_address(folded) || strcmp(folded, "localhost") == 0)
        return name;
    if (!g_hash_table_contains(aliases->hosts, folded)) {
        char *alias = g_strdup_printf("host-%u", ++aliases->host_count);
        char *first_label = g_strndup(folded, strcspn(folded, "."));
        g_hash_table_insert(aliases->hosts, g_strdup(folded), alias);
        if (!g_hash_table_contains(aliases->hosts, first_label) &&
            strcmp(first_label, "localhost") != 0)
            g_hash_table_insert(aliases->hosts, first_label, g_strdup(alias));
        else
            g_free(first_label);
    }
    return g_hash_table_lookup(aliases->hosts, folded);
}

/* Each holds HOST or HOST:PORT, except for the id, which is often a job's name. */
static void learn_hosts_in_flags(struct aliases *aliases, const struct process *process)
{
    static const char *const keys[] = {"flag.master-addr",    "flag.local-addr",
                                       "flag.rdzv-endpoint",  "flag.rdzv-id",
                                       "flag.dist-init-addr", "flag.data-parallel-address",
                                       "env.NCCL_COMM_ID"};
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++) {
        const char *value = process_fact(process, keys[i]);
        bool is_a_name = value && value[0] != '[' && strchr(value, ':') == strrchr(value, ':') &&
                         value[strspn(value, "0123456789")];
        g_autofree char *host = is_a_name ? g_strndup(value, strcspn(value, ":")) : NULL;
        learn_host(aliases, host);
    }
}

struct aliases *aliases_new(const GPtrArray *processes)
{
    struct aliases *aliases = g_new(struct aliases, 1);
    *aliases = (struct aliases){new_table(), new_table(), new_table(), new_table(),
                                .secret = g_uuid_string_random()};
    /* No path begins within `a//b`, which is how PyTorch joins the parts of a store's key. */
    aliases->things = g_regex_new(
        "(?<![\\w.~-]|\\w/)(?<path>~?/[^\\s'\"`,;:()<>\\[\\]]+)"
        "|(?<![\\w:])(?<six>[[:xdigit:]]{0,4}(:[[:xdigit:]]{0,4}){2,7})(?![\\w:]|\\.\\d)"
        "|(?<word>[[:alnum:]][\\w.-]*)(?=(?<port><\\d+>)?)",
        G_REGEX_RAW, 0, NULL);
    aliases->code =
        g_regex_new("\\.(py|pyx|c|cc|cpp|cu|h|hpp|cuh|S|rs|conf|so[.\\d]*)$|/python[\\d.]*$",
                    G_REGEX_RAW, 0, NULL);
    EACH (struct process, process, processes)
        learn_host(aliases, process->host);
    EACH (struct process, process, processes) {
        learn_host(aliases, process_setting(process, "MASTER_ADDR"));
        learn_host(aliases, process_setting(process, "VLLM_HOST_IP"));
        learn_hosts_in_flags(aliases, process);
        EACH_ENTRY (const struct endpoint, endpoint, process->endpoints)
            if (endpoint->kind == NW_ENDPOINT_LOOKUP)
                learn_host(aliases, endpoint->name);
    }
    return aliases;
}

void aliases_free(struct aliases *aliases)
{
    g_hash_table_unref(aliases->hosts);
    g_hash_table_unref(aliases->paths);
    g_hash_table_unref(aliases->addresses);
    g_hash_table_unref(aliases->texts);
    g_regex_unref(aliases->things);
    g_regex_unref(aliases->code);
    g_free(aliases->secret);
    g_free(aliases);
}

/* Each bit is flipped or not by a keyed hash of those before it, which keeps common prefixes. */
static void scramble(const struct aliases *aliases, const uint8_t *from, uint8_t *to, guint first)
{
    uint8_t prefix[17] = {0};
    memcpy(prefix, from, first);
    for (guint bit = first * 8; bit < 128; bit++) {
        uint8_t mask = 0x80 >> bit % 8;
        prefix[16] = (uint8_t)bit;
        g_autofree char *hash =
            g_compute_hmac_for_data(G_CHECKSUM_SHA256, (const guchar *)aliases->secret,
                                    strlen(aliases->secret), prefix, sizeof prefix);
        to[bit / 8] ^= g_ascii_xdigit_value(hash[0]) & 1 ? mask : 0;
        prefix[bit / 8] |= from[bit / 8] & mask;
    }
}

void disguise_address(struct aliases *aliases, struct nw_address *address)
{
    if (is_loopback(address) || is_wildcard(address))
        return;
    struct nw_words key = nw_describe_ip(address);
    uint8_t *alias = g_hash_table_lookup(aliases->addresses, key.text);
    if (!alias) {
        alias = memcpy(g_malloc(sizeof address->bytes), address->bytes, sizeof address->bytes);
        scramble(aliases, address->bytes, alias, nw_is_ipv4(address) ? MAPPED_BYTES + 1 : 1);
        uint8_t *first = &aliases->first_bytes[address->bytes[MAPPED_BYTES]];
        if (nw_is_ipv4(address) && !*first) /* from 128 up, and then from 1 to 126 */
            *first = (uint8_t)((aliases->first_bytes_given++ + 127) % 255 + 1);
        if (nw_is_ipv4(address))
            alias[MAPPED_BYTES] = *first;
        g_hash_table_insert(aliases->addresses, g_strdup(key.text), alias);
    }
    memcpy(address->bytes, alias, sizeof address->bytes);
}

static bool add_address(struct aliases *aliases, const char *text, GString *out)
{
    struct nw_address address = {.bytes = {[10] = 0xff, 0xff}};
    if (inet_pton(AF_INET, text, address.bytes + MAPPED_BYTES) != 1 &&
        inet_pton(AF_INET6, text, address.bytes) != 1)
        return false;
    disguise_address(aliases, &address);
    g_string_append(out, nw_describe_ip(&address).text);
    return true;
}

/* A name may also be a part of a word, as in "node-a.example.com", "rank0_node-a" or "node-a.". */
static void add_word(struct aliases *aliases, const char *word, GString *out)
{
    for (size_t start = 0, length = strlen(word); start < length;) {
        size_t end = length;
        for (; end > start; end--) {
            if (g_ascii_isalnum(word[end]) || end - start > 255)
                continue;
            g_autofree char *part = g_ascii_strdown(word + start, (gssize)(end - start));
            const char *alias = g_hash_table_lookup(aliases->hosts, part);
            if (alias)
                g_string_append(out, alias);
            if (alias || add_address(aliases, part, out))
                break;
        }
        if (end == start) {
            while (g_ascii_isalnum(word[end++]))
                continue;
            end = MIN(end, length);
            g_string_append_len(out, word + start, (gssize)(end - start));
        }
        start = end;
    }
}

static bool is_the_systems(const char *path)
{
    static const char *const folders[] = {
        "/dev",         "/etc",           "/lib",           "/lib64",           "/proc",
        "/sys/class",   "/usr/bin",       "/usr/include",   "/usr/lib",         "/usr/lib64",
        "/usr/libexec", "/usr/local/bin", "/usr/local/lib", "/usr/local/lib64", "/usr/local/cuda"};
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
        if (is_under(path, folders[i]))
            return true;
    return g_str_has_prefix(path, "/usr/local/cuda-") &&
           g_ascii_isdigit(path[strlen("/usr/local/cuda-")]);
}

/* The name of a file of code stays, and so does its place within Python's library. */
static void add_path(struct aliases *aliases, const char *path, GString *out)
{
    const char *kept = is_the_systems(path) ? path : find_python_library(path);
    if (!kept)
        kept = find_packages(path);
    if (!kept)
        kept =
            g_regex_match(aliases->code, path, 0, NULL) ? strrchr(path, '/') : strchr(path, '\0');
    g_autofree char *hidden = g_strndup(path, (gsize)(kept - path));
    if (hidden[0] && !g_hash_table_contains(aliases->paths, hidden))
        g_hash_table_insert(aliases->paths, g_strdup(hidden),
                            g_strdup_printf("/path-%u", g_hash_table_size(aliases->paths) + 1));
    if (hidden[0])
        g_string_append(out, g_hash_table_lookup(aliases->paths, hidden));
    add_word(aliases, kept, out);
}

static gboolean add_match(const GMatchInfo *match, GString *out, void *aliases)
{
    g_autofree char *whole = g_match_info_fetch(match, 0);
    g_autofree char *path = g_match_info_fetch_named(match, "path");
    g_autofree char *port = g_match_info_fetch_named(match, "port");
    if (path && path[0])
        add_path(aliases, path, out);
    else if (port && port[0] && !is_address(whole)) /* NCCL names a peer as "host<port>" */
        g_string_append(out, learn_host(aliases, whole));
    else
        add_word(aliases, whole, out);
    return false;
}

static char *disguise_anew(struct aliases *aliases, const char *text)
{
    g_autofree char *folded = g_ascii_strdown(text, -1);
    const char *host = g_hash_table_lookup(aliases->hosts, folded);
    if (host)
        return g_strdup(host);
    if (text[0] == '/' ||
        (strchr(text, '/') && !strchr(text, ' ') && g_regex_match(aliases->code, text, 0, NULL))) {
        GString *out = g_string_new("");
        add_path(aliases, text, out);
        return g_string_free(out, false);
    }
    char *result = g_regex_replace_eval(aliases->things, text, -1, 0, 0, add_match, aliases, NULL);
    return result ? result : g_strdup("");
}

char *disguise_text(struct aliases *aliases, const char *text)
{
    if (!g_hash_table_contains(aliases->texts, text))
        g_hash_table_insert(aliases->texts, g_strdup(text), disguise_anew(aliases, text));
    return g_strdup(g_hash_table_lookup(aliases->texts, text));
}
