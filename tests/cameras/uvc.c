/* Preloaded, this makes a pseudo-terminal answer as a USB camera does, so that OpenCV's real
 * V4L2 code can be run. Each byte that arrives is one frame: the JPEG file $UVC_FRAMES/<byte>.jpg.
 * Like a webcam, it starts out uncompressed; unlike one, it streams only once MJPG is chosen. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/videodev2.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/mman.h>
#include <unistd.h>

#define BUFFERS 4
#define BUFFER_BYTES (1 << 20)

static __thread struct {
    int descriptor;
    struct v4l2_pix_format format;
    void *buffers[BUFFERS];
    unsigned frames;
} camera = {.descriptor = -1};

static int fail(int code) {
    errno = code;
    return -1;
}

static int next_frame(int descriptor, struct v4l2_buffer *buffer) {
    char name, path[4096];
    ssize_t count = read(descriptor, &name, 1);
    if (count < 1) return fail(count < 0 && errno == EAGAIN ? EAGAIN : ENODEV);
    snprintf(path, sizeof path, "%s/%c.jpg", getenv("UVC_FRAMES"), name);
    FILE *file = fopen(path, "rb");
    buffer->index = camera.frames++ % BUFFERS;
    buffer->length = BUFFER_BYTES;
    buffer->bytesused = fread(camera.buffers[buffer->index], 1, BUFFER_BYTES, file);
    return fclose(file);
}

int ioctl(int descriptor, unsigned long request, void *argument) {
    if (_IOC_TYPE(request) != 'V') return syscall(SYS_ioctl, descriptor, request, argument);
    struct v4l2_format *format = argument;
    struct v4l2_buffer *buffer = argument;
    switch ((unsigned)request) {
    case VIDIOC_QUERYCAP:
        signal(SIGHUP, SIG_IGN); /* Unplugging a real camera hangs nobody up. */
        camera.descriptor = descriptor;
        camera.format = (struct v4l2_pix_format){640, 480, V4L2_PIX_FMT_YUYV};
        ((struct v4l2_capability *)argument)->capabilities = V4L2_CAP_VIDEO_CAPTURE;
        return 0;
    case VIDIOC_S_FMT:
        camera.format = format->fmt.pix;
        if (camera.format.pixelformat != V4L2_PIX_FMT_MJPEG)
            camera.format.pixelformat = V4L2_PIX_FMT_YUYV;
        /* fall through */
    case VIDIOC_G_FMT:
        format->fmt.pix = camera.format;
        return 0;
    case VIDIOC_QUERYBUF:
        buffer->length = BUFFER_BYTES;
        buffer->m.offset = buffer->index;
        return 0;
    case VIDIOC_STREAMON:
        return camera.format.pixelformat == V4L2_PIX_FMT_MJPEG ? 0 : fail(ENOSPC);
    case VIDIOC_DQBUF:
        return next_frame(descriptor, buffer);
    case VIDIOC_REQBUFS:
    case VIDIOC_QBUF:
    case VIDIOC_STREAMOFF:
    case VIDIOC_G_PARM:
    case VIDIOC_S_PARM:
        return 0;
    }
    return fail(EINVAL);
}

void *mmap(void *address, size_t length, int access, int flags, int descriptor, off_t offset) {
    if (descriptor < 0 || descriptor != camera.descriptor || length != BUFFER_BYTES)
        return (void *)syscall(SYS_mmap, address, length, access, flags, descriptor, offset);
    return camera.buffers[offset] =
               mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));
