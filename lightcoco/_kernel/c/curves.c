/* Points on the two cubic Bézier curves that outline a word. Every product and sum is rounded where plain.py rounds
 * it, so this must be compiled without fused multiply-adds. */
#include "kernel.h"

static bool read_controls(PyObject *curve, double controls[16]) {
    if (!PyList_Check(curve) || PyList_GET_SIZE(curve) != 16) return raise_damaged();
    for (int index = 0; index < 16; index++) {
        PyObject *number = PyList_GET_ITEM(curve, index);
        if (!PyFloat_CheckExact(number) && !PyLong_CheckExact(number)) return raise_damaged();
        if ((controls[index] = PyFloat_AsDouble(number)) == -1 && PyErr_Occurred()) return false;
    }
    return true;
}

static double weighted(const double *controls, const double *weights) {
    return controls[0] * weights[0] + controls[2] * weights[1] + controls[4] * weights[2] + controls[6] * weights[3];
}

/* Write the 8 + 6 * points numbers of one word. */
static bool sample_word(PyObject *curve, const double *weights, size_t points, double *out) {
    double controls[16], *centre = out, *boundary = centre + 8, *midline = boundary + 4 * points;
    if (!read_controls(curve, controls)) return false;
    for (int axis = 0; axis < 2; axis++) {
        for (int at = 0; at < 8; at += 2) centre[at + axis] = (controls[at + axis] + controls[14 - at + axis]) / 2;
        for (size_t point = 0; point < points; point++) {
            double top = weighted(controls + axis, weights + 4 * point);
            double bottom = weighted(controls + 8 + axis, weights + 4 * (points - 1 - point));
            boundary[4 * point + axis] = top;
            boundary[4 * point + 2 + axis] = bottom;
            midline[2 * point + axis] = (top + bottom) / 2;
        }
    }
    return true;
}

static PyObject *sample_curves(PyObject *Py_UNUSED(module), PyObject *arguments) {
    PyObject *curves;
    RELEASED Py_buffer weights = {0}, out = {0};
    if (!PyArg_ParseTuple(arguments, "O!y*w*", &PyList_Type, &curves, &weights, &out)) return NULL;
    Py_ssize_t points = weights.len / 32, each = 8 + 6 * points;
    if (out.len / 8 / each != Py_SIZE(curves)) return PyErr_Format(PyExc_ValueError, "bad shape");
    for (Py_ssize_t word = 0; word < Py_SIZE(curves); word++) {
        double *own = (double *)out.buf + word * each;
        if (!sample_word(PyList_GET_ITEM(curves, word), weights.buf, (size_t)points, own)) return NULL;
    }
    Py_RETURN_NONE;
}

PyMethodDef curve_functions[] = {FUNCTION(sample_curves, METH_VARARGS), {0}};
