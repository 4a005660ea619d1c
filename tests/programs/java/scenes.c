// The native method of Scenes.java, which calls back into Java.

#include <jni.h>

__attribute__((noinline)) void call_back(JNIEnv *env, jclass class, jint count) {
    (*env)->CallStaticVoidMethod(env, class, (*env)->GetStaticMethodID(env, class, "back", "(I)V"), count);
}

JNIEXPORT void JNICALL Java_Scenes_throughC(JNIEnv *env, jclass class, jint count) {
    call_back(env, class, count);
}
