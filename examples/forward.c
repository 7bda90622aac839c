// Causal attention through the C ABI, on the first GPU or else on the simulator.
//
//     cc forward.c $(pkg-config --cflags --libs attnjit)
//
// With q = 0 every visible key has the same weight, so row i of the output is the mean of the first i + 1 values.
#include <attnjit/attnjit.h>
#include <stdio.h>
#include <stdlib.h>

enum { LENGTH = 200, HEAD_DIM = 32 };

static void check(attnjit_status status) {
  if (status == ATTNJIT_OK) return;
  fprintf(stderr, "%s\n", attnjit_last_error());
  exit(1);
}

int main(void) {
  static float host[LENGTH][HEAD_DIM];
  attnjit_device* device = NULL;
  check(attnjit_device_open(NULL, NULL, &device));

  const char* names[] = {"q", "k", "v", "o"};
  const int64_t shape[] = {1, LENGTH, 1, HEAD_DIM};  // batch, rows, heads, head_dim
  attnjit_buffer* buffers[4];
  attnjit_tensor tensors[4];
  for (int n = 0; n < 4; ++n) {
    check(attnjit_allocate(device, sizeof host, &buffers[n]));
    tensors[n] =
        (attnjit_tensor){sizeof tensors[n], names[n], attnjit_buffer_data(buffers[n]), ATTNJIT_F32, 4, shape, NULL};
    for (int row = 0; row < LENGTH; ++row) host[row][0] = n == 0 ? 0 : (float)row;
    check(attnjit_upload(device, tensors[n].data, host, sizeof host, NULL));
  }

  const attnjit_config config = {.size = sizeof config, .causal = 1};
  check(attnjit_supports(device, ATTNJIT_FORWARD, &config, tensors, 4));
  check(attnjit_forward(device, &config, tensors, 4, NULL));
  check(attnjit_download(device, host, tensors[3].data, sizeof host, NULL));

  const float last = host[LENGTH - 1][0];
  printf("the mean of 0 to 199 is %.1f\n", last);
  for (int n = 0; n < 4; ++n) attnjit_buffer_free(buffers[n]);
  attnjit_device_close(device);
  return last > 99.4F && last < 99.6F ? 0 : 1;
}
