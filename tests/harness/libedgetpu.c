/* A stand-in for libedgetpu, loaded by the runtimes' real load_delegate.
 *
 * It takes over each edgetpu-custom-op, and writes the mean of each of the input's three channels
 * to the first three bytes of the output. The file "mode" in $STAND_IN_TPU says how it behaves
 * from moment to moment, and it adds what happened to the file "log" there.
 *
 * The structs are the leading parts of those in TensorFlow Lite's C interface.
 */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

typedef struct { int size; int data[64]; } Indices;
typedef struct { Indices *inputs, *outputs; } Node;
typedef struct {
    int type;
    uint8_t *data;
    Indices *dims;
    float scale;
    int32_t zero_point;
    int allocation_type;
    size_t bytes;
    char rest[64];
} Tensor;

typedef struct Context Context;
typedef struct Delegate Delegate;
typedef struct {
    void *init, *free, *prepare;
    int (*invoke)(Context *, Node *);
    void *profiling_string;
    int32_t builtin_code;
    const char *custom_name;
    int version;
    void *later_fields[8];
} Registration;

struct Context {
    size_t tensors_size;
    int (*get_plan)(Context *, Indices **);
    Tensor *tensors;
    void *impl, *resize_tensor, *report_error, *add_tensors;
    int (*get_node)(Context *, int, Node **, Registration **);
    int (*replace_nodes)(Context *, Registration, const Indices *, Delegate *);
};

struct Delegate {
    void *data;
    int (*prepare)(Context *, Delegate *);
    void *copy_from, *copy_to, *free_buffer;
    int64_t flags;
    void *opaque_builder;
};

static FILE *open_file(const char *name, const char *how) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("STAND_IN_TPU"), name);
    return fopen(path, how);
}

static int mode_is(const char *wanted) {
    char mode[64] = "";
    FILE *file = open_file("mode", "r");
    int found = fscanf(file, "%63s", mode);
    fclose(file);
    return found == 1 && strcmp(mode, wanted) == 0;
}

static void note(const char *event, const char *detail) {
    FILE *file = open_file("log", "a");
    fprintf(file, "%d %s %s\n", getpid(), event, detail);
    fclose(file);
}

static int runs_in_litert(void) {
    char line[4096];
    int found = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (!found && fgets(line, sizeof line, maps)) found = strstr(line, "ai_edge_litert") != NULL;
    fclose(maps);
    return found;
}

static int invoke(Context *context, Node *node) {
    if (mode_is("unplugged") || mode_is("abort")) abort();
    while (mode_is("wedged") || mode_is("hang")) sleep(600);
    if (mode_is("error")) return 1;
    Tensor *input = &context->tensors[node->inputs->data[0]];
    Tensor *output = &context->tensors[node->outputs->data[0]];
    size_t sums[3] = {0};
    for (size_t i = 0; i < input->bytes; i++) sums[i % 3] += input->data[i];
    memset(output->data, 0, output->bytes);
    for (int channel = 0; channel < 3; channel++)
        output->data[channel] = sums[channel] / (input->bytes / 3);
    note("invoke", "");
    return 0;
}

static int prepare(Context *context, Delegate *delegate) {
    if (mode_is("segfault") || (mode_is("segfault-in-litert") && runs_in_litert())) raise(SIGSEGV);
    Indices *plan, claimed = {0};
    if (context->get_plan(context, &plan)) return 1;
    for (int i = 0; i < plan->size; i++) {
        Node *node;
        Registration *found;
        if (context->get_node(context, plan->data[i], &node, &found)) return 1;
        if (found->custom_name && strcmp(found->custom_name, "edgetpu-custom-op") == 0)
            claimed.data[claimed.size++] = plan->data[i];
    }
    if (claimed.size && mode_is("segfault-on-compiled")) raise(SIGSEGV);
    Registration kernel = {.invoke = invoke, .custom_name = "StandInTpu", .version = 1};
    return context->replace_nodes(context, kernel, &claimed, delegate);
}

Delegate *tflite_plugin_create_delegate(char **keys, char **values, int count, void *report) {
    note("open", count && strcmp(keys[0], "device") == 0 ? values[0] : "");
    if (mode_is("segfault-on-open")) raise(SIGSEGV);
    if (mode_is("unplugged") || mode_is("wedged") || mode_is("error")) return NULL;
    Delegate *delegate = calloc(1, sizeof *delegate);
    delegate->prepare = prepare;
    delegate->flags = 1;
    return delegate;
}

void tflite_plugin_destroy_delegate(Delegate *delegate) {
    if (delegate) note("close", "");
    free(delegate);
}
