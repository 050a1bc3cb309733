/* The module, and its one function that has no file of its own: telling Python which files are opened. */
#include "kernel.h"

static PyObject *file_listener;

/* An audit hook cannot be removed, and one that is written in Python slows every audited call for good, `id` among
 * them. This one costs next to nothing while nobody listens. */
static int report_file_event(const char *event, PyObject *arguments, void *Py_UNUSED(data)) {
    if (!file_listener) return 0;
    bool is_of_a_folder = !strcmp(event, "os.listdir") || !strcmp(event, "os.scandir");
    if (!is_of_a_folder && strcmp(event, "open") && strcmp(event, "lightcoco.source")) return 0;
    OWNED PyObject *listener = new_reference(file_listener); /* another thread may stop listening meanwhile */
    OWNED PyObject *result = PyObject_CallFunction(listener, "sO", event, arguments);
    return result ? 0 : -1;
}

static PyObject *watch_files(PyObject *Py_UNUSED(module), PyObject *listener) {
    static bool is_hooked;
    if (!is_hooked && PySys_AddAuditHook(report_file_event, NULL) < 0) return NULL;
    is_hooked = true;
    Py_XSETREF(file_listener, listener == Py_None ? NULL : new_reference(listener));
    Py_RETURN_NONE;
}

/* setup.py hides all other symbols, and before Python 3.9 PyMODINIT_FUNC does not export this one. */
__attribute__((visibility("default"))) PyMODINIT_FUNC PyInit__native(void) {
    static PyMethodDef own[] = {FUNCTION(watch_files, METH_O), {0}};
    static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_native", .m_size = -1, .m_methods = own};
    PyMethodDef *parts[] = {scan_functions, read_functions, curve_functions,
                            load_functions, move_functions, keeper_functions};
    OWNED PyObject *module = PyModule_Create(&definition);
    if (!module || !prepare_unpacking() || !add_lookups(module) || PyType_Ready(&keeper_type) < 0) return NULL;
    for (size_t part = 0; part < sizeof parts / sizeof *parts; part++) {
        if (PyModule_AddFunctions(module, parts[part]) < 0) return NULL;
    }
    return PyObject_SetAttrString(module, "KeeperCore", (PyObject *)&keeper_type) < 0 ? NULL : new_reference(module);
}
