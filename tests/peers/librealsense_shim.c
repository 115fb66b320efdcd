/* Stands before the real librealsense, and makes recordings look like cameras that are plugged in.
 *
 * SHIM_BAGS   the recordings, with colons between them
 * SHIM_NEWER  makes every infrared mode a stream and a format from some later release
 * SHIM_BROKEN the serial number of a camera whose sensors fail with an error from some later release
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

#define REAL(type, name) ((type(*)())dlsym(dlopen("librealsense2.so.2.56", RTLD_LAZY), name))
enum { INFRARED = 3, SERIAL_NUMBER = 1, NOT_INTEL = 1, LATER = 77 };

static int broken;

void *rs2_create_context(int version, void **error) {
    void *context = REAL(void *, "rs2_create_context")(version, error);
    char *bags = strdup(getenv("SHIM_BAGS"));
    for (char *bag = strtok(bags, ":"); bag; bag = strtok(NULL, ":"))
        REAL(void *, "rs2_context_add_device")(context, bag, error);
    return context;
}

void *rs2_query_devices_ex(void *context, int mask, void **error) {
    if (mask & NOT_INTEL) abort();
    return REAL(void *, "rs2_query_devices_ex")(context, mask, error);
}

void rs2_get_stream_profile_data(void *profile, int *stream, int *format, int *index, int *id,
                                 int *fps, void **error) {
    REAL(void, "rs2_get_stream_profile_data")(profile, stream, format, index, id, fps, error);
    if (*stream == INFRARED && getenv("SHIM_NEWER")) *stream = *format = LATER;
}

void *rs2_query_sensors(void *device, void **error) {
    const char *serial = REAL(const char *, "rs2_get_device_info")(device, SERIAL_NUMBER, NULL);
    broken = serial && getenv("SHIM_BROKEN") && !strcmp(serial, getenv("SHIM_BROKEN"));
    return REAL(void *, "rs2_query_sensors")(device, error);
}

void *rs2_create_sensor(void *list, int index, void **error) {
    return REAL(void *, "rs2_create_sensor")(list, broken ? -1 : index, error);
}

int rs2_get_librealsense_exception_type(void *error) {
    return broken ? LATER : REAL(int, "rs2_get_librealsense_exception_type")(error);
}
