#include "model/own_code.h"
#include "unit.h"

static bool is_own_module(const char *path)
{
    struct module module = {.path = path};
    struct frame frame = {.module = &module, .function = "wait"};
    return own_native_frame(&(struct stack){.native = &frame}) != NULL;
}

/* Whether the file wins over the user's script that called it. */
static bool is_own_source(const char *path)
{
    struct frame script = {.file = "/job/train.py", .function = "main"};
    struct frame frame = {.caller = &script, .file = path, .function = "wait"};
    return own_python_frame(&(struct stack){.python = &frame}) == &frame;
}

static void expect(bool (*is_own)(const char *), bool wanted, const char *const *paths)
{
    for (; *paths; paths++)
        if (is_own(*paths) != wanted)
            fail_msg("%s is taken for %s", *paths, wanted ? "a runtime's" : "the user's");
}

TEST(a_module_named_like_a_runtime_is_still_the_users)
{
    expect(is_own_module, true,
           (const char *[]){"/job/libcustom_ops.so", "/job/libcuda_ops.so", "/job/libnvme_io.so",
                            "/job/libnccl_helpers.so", "/job/libtorchvision_ops.so",
                            "/job/python_ops.cpython-312-x86_64-linux-gnu.so",
                            "/job/src/.libs/libsolver.so", "/job/my-packages/torch/ops.so",
                            "/opt/site-packages/torch_scatter/_ops.so", NULL});
}

TEST(runtimes_are_known_wherever_they_are_installed)
{
    expect(is_own_module, false,
           (const char *[]){"/opt/lib/libc.so.6", "/opt/lib/libc-2.28.so", "/opt/bin/python",
                            "/opt/lib/ld-linux-x86-64.so.2", "/opt/bin/python3.12",
                            "/opt/lib/libpython3.9.so.1.0", "/opt/lib/libcuda.so.580.65",
                            "/opt/lib/libcublasLt.so.13", "/opt/lib/libnccl-net.so",
                            "/opt/lib/libncclwatch.so", "/opt/lib/libtorch_cuda.so",
                            "/opt/target/numpy.libs/libopenblas-1a2b.so", "[vdso]",
                            "/opt/site-packages/scipy/.libs/libgfortran.so.5",
                            "/opt/site-packages/torch/lib/libshm.so",
                            "/opt/site-packages/nvidia/cu13/lib/libnppc.so.13", NULL});
}

TEST(a_folder_named_like_pythons_is_still_the_users)
{
    expect(is_own_source, true,
           (const char *[]){"/job/my-packages/loader.py", "/job/lib/python3_tools/loader.py",
                            "/job/library/python3/loader.py", "/job/lib/python3.py", NULL});
}

TEST(pythons_library_and_packages_give_way_to_the_users_script)
{
    expect(is_own_source, false,
           (const char *[]){"/usr/lib/python3.12/queue.py", "/usr/lib64/python3.9/queue.py",
                            "/opt/lib/python3.13t/queue.py", "/opt/lib/python312.zip/queue.py",
                            "/usr/lib/python3/dist-packages/yaml/reader.py", "<frozen os>",
                            "/opt/site-packages/torch/cuda/graphs.py",
                            "/opt/site-packages/vllm/worker.py", NULL});
}

TEST(pytorch_is_known_outside_site_packages)
{
    expect(is_own_source, false,
           (const char *[]){"/src/pytorch/torch/distributed/distributed_c10d.py",
                            "/opt/torch/torch/autograd/graph.py", "/target/torch/_tensor.py",
                            NULL});
    expect(is_own_source, true,
           (const char *[]){"/job/torch/train.py", "/job/torch/distributed/train.py",
                            "/job/torch/utils/metrics.py", "/job/mytorch/autograd/graph.py", NULL});
}

RUN_TESTS(cmocka_unit_test(pytorch_is_known_outside_site_packages),
          cmocka_unit_test(a_module_named_like_a_runtime_is_still_the_users),
          cmocka_unit_test(runtimes_are_known_wherever_they_are_installed),
          cmocka_unit_test(a_folder_named_like_pythons_is_still_the_users),
          cmocka_unit_test(pythons_library_and_packages_give_way_to_the_users_script))
