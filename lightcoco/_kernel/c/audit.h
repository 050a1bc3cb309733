/* Telling Python which files are opened.
 *
 * An audit hook cannot be removed, and one that is written in Python slows every audited call for good, `id` among
 * them. This one costs next to nothing while nobody listens.
 */
#ifndef AUDIT_H
#define AUDIT_H

#include "values.h"

static PyObject *file_listener;

static int report_file_event(const char *event, PyObject *arguments, void *Py_UNUSED(data)) {
    if (!file_listener) return 0;
    if (strcmp(event, "open") && strcmp(event, "os.listdir") && strcmp(event, "os.scandir") &&
        strcmp(event, "lightcoco.source"))
        return 0;
    PyObject *listener = file_listener;
    Py_INCREF(listener); /* another thread may stop listening meanwhile */
    PyObject *result = PyObject_CallFunction(listener, "sO", event, arguments);
    Py_DECREF(listener);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

static PyObject *watch_files(PyObject *Py_UNUSED(module), PyObject *listener) {
    static bool is_hooked;
    if (!is_hooked && PySys_AddAuditHook(report_file_event, NULL) < 0) return NULL;
    is_hooked = true;
    PyObject *earlier = file_listener;
    file_listener = listener == Py_None ? NULL : listener;
    Py_XINCREF(file_listener);
    Py_XDECREF(earlier);
    Py_RETURN_NONE;
}

#endif
