// Marks what libswitchml.so exports; everything else in it is hidden.

#ifndef SWITCHML_EXPORT_H_
#define SWITCHML_EXPORT_H_

#define SWITCHML_API __attribute__((visibility("default")))

#endif  // SWITCHML_EXPORT_H_
